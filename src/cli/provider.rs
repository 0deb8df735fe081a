//! Chooses and builds the model's provider from the settings and the keys present.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::NoLaunchLine;

use crate::engine::search::Model;
use crate::model::{self, ANTHROPIC, Api, CHAT, OPENAI, Provider, Remote, Request};
use crate::settings::{ProviderKind, Settings};
use crate::support::{Env, address};

pub(super) const URL_VARIABLES: [&str; 2] = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"];
const ANY_KEY: &str = "OPENAI_API_KEY or ANTHROPIC_API_KEY";
const COMMAND_LIMIT: Duration = Duration::from_secs(3600);

fn no_key(variables: &str) -> String {
    format!(
        "this needs a model, and there is no API key. There are three ways on:\n  \
        1. set {variables}, in the environment or in a .env file here\n  \
        2. add --provider manual, and answer the prompt files with any model\n  \
        3. try a built-in workload, which needs no model: kopt --workload softmax"
    )
}

pub(super) fn no_model() -> String {
    format!("{}\nOr add --provider none, to check and tune the initial kernel alone.", no_key(ANY_KEY))
}

fn api_of(provider: Option<ProviderKind>) -> Option<&'static Api> {
    match provider? {
        ProviderKind::Openai => Some(&OPENAI),
        ProviderKind::Anthropic => Some(&ANTHROPIC),
        ProviderKind::Chat => Some(&CHAT),
        _ => None,
    }
}

fn is_hosted(api: &Api, url: &str) -> bool {
    api.default_url.is_some_and(|hosted| {
        hosted.trim_end_matches("/v1") == url.trim().trim_end_matches('/').trim_end_matches("/v1")
    })
}

/// The address that these settings send prompts to, unless that is the provider's own service.
pub(super) fn own_address(settings: &Settings) -> Option<&String> {
    let api = api_of(settings.provider)?;
    settings.base_url.as_ref().filter(|url| !is_hosted(api, url))
}

pub(super) fn is_from_env(settings: &Settings, env: &Env) -> bool {
    api_of(settings.provider).is_some_and(|api| env.get(api.url_variable) == settings.base_url)
}

/// Takes the address from the environment, so that the run keeps it. A stored address gets back what was left out.
pub(super) fn fill_in_address(settings: &mut Settings, env: &Env, is_given: bool) -> Result<()> {
    let Some(api) = api_of(settings.provider).filter(|_| !is_given) else { return Ok(()) };
    let is_same = |url: &String| {
        settings.base_url.as_ref().is_none_or(|stored| address::public(stored) == address::public(url))
    };
    let Some(url) = env.get(api.url_variable).filter(is_same) else { return Ok(()) };
    // A `.env` comes with whatever folder this is.
    let exported = api.key_variables.iter().find(|name| env.get(name).is_some() && !env.is_from_file(name));
    if let Some(key) = exported.filter(|_| env.is_from_file(api.url_variable) && !is_hosted(api, &url)) {
        bail!(
            "the .env here sets {} to {}, which would get the {key} of your environment\n\
             help: if that is meant, give the address with --base-url, or keep the key in the same .env",
            api.url_variable,
            address::public(&url)
        );
    }
    settings.base_url = Some(url);
    Ok(())
}

/// Stops where work that had a server or a command of its own would go to another service that no flag names.
/// `earlier_api` is the API that `earlier`'s address was for.
pub(super) fn check_stays_local(
    earlier: &Settings,
    earlier_api: Option<ProviderKind>,
    settings: &Settings,
    names_provider: bool,
) -> Result<()> {
    let Some(api) = api_of(settings.provider) else { return Ok(()) };
    let public = |url: &String| address::public(url);
    let address = own_address(&Settings { provider: earlier_api, ..earlier.clone() }).map(public);
    if let Some(address) = address.filter(|old| Some(old) != settings.base_url.as_ref().map(public).as_ref())
    {
        bail!(
            "this work went to the model at {address}, and would now go elsewhere\n\
             help: say where with --base-url{}",
            api.default_url
                .map(|hosted| format!(", which for the hosted service is {hosted}"))
                .unwrap_or_default()
        );
    }
    ensure!(
        names_provider || earlier.model_command.is_none() || earlier.api().is_some(),
        "this work went to a --model-command, and would now go to an API\nhelp: give the command, or name the API with --provider"
    );
    Ok(())
}

/// Whether a hosted service has a model of this name. Any other was meant for a server that was not named.
fn is_hosted_model(api: &Api, name: &str) -> bool {
    let is_o_series = name.starts_with('o') && name[1..].starts_with(|c: char| c.is_ascii_digit());
    let is_openais =
        is_o_series || ["gpt-", "chatgpt", "codex", "ft:"].iter().any(|start| name.starts_with(start));
    if std::ptr::eq(api, &ANTHROPIC) {
        name.starts_with("claude")
    } else {
        is_openais && !name.starts_with("gpt-oss")
    }
}

fn key(api: &Api, env: &Env) -> Option<String> {
    api.key_variables.iter().find_map(|variable| env.get(variable))
}

/// The API that the model's name, the base URL or the environment points to. A name alone is enough if `insist`.
pub(super) fn implied(settings: &Settings, env: &Env, insist: bool) -> Option<ProviderKind> {
    let is_set_up = |api: &Api| key(api, env).or(env.get(api.url_variable)).is_some();
    let elsewhere = settings.base_url.is_some() || env.get(OPENAI.url_variable).is_some();
    if !(insist || elsewhere || is_set_up(&OPENAI) || is_set_up(&ANTHROPIC)) {
        return None;
    }
    match &settings.model {
        Some(name) if name.starts_with("claude") && (is_set_up(&ANTHROPIC) || !elsewhere) => {
            Some(ProviderKind::Anthropic)
        }
        Some(_) => Some(ProviderKind::Openai),
        None if elsewhere || is_set_up(&OPENAI) => Some(ProviderKind::Openai),
        None => is_set_up(&ANTHROPIC).then_some(ProviderKind::Anthropic),
    }
}

/// `incomplete` is why the workload cannot run without a model, if it cannot. `None` is for want of a key.
pub(super) fn infer(
    settings: &Settings,
    env: &Env,
    incomplete: Option<anyhow::Error>,
) -> Result<Option<ProviderKind>> {
    let implied =
        settings.model_command.as_ref().map(|_| ProviderKind::Command).or(implied(settings, env, false));
    let has_address = settings.base_url.is_some() || env.get(OPENAI.url_variable).is_some();
    let is_guess = settings.provider.is_none() && settings.model.is_none() && !has_address;
    ensure!(
        !(is_guess && implied == Some(ProviderKind::Openai) && env.get(ANTHROPIC.url_variable).is_some()),
        "ANTHROPIC_BASE_URL names a server, and OPENAI_API_KEY a hosted service\nhelp: choose with --provider"
    );
    match (settings.provider.or(implied), incomplete) {
        (Some(ProviderKind::None), Some(cause)) => Err(cause),
        (provider, None) | (provider @ Some(_), _) => Ok(provider),
        (None, Some(cause)) if cause.is::<NoLaunchLine>() => Err(cause),
        (None, Some(cause)) => {
            bail!("{}, so {}", cause.to_string().lines().next().unwrap_or_default(), no_key(ANY_KEY))
        }
    }
}

pub(super) fn check_budget(settings: &Settings) -> Result<()> {
    ensure!(
        settings.max_cost.is_none() || settings.price.is_some(),
        "--max-cost needs the model's price, which kopt does not know\nhelp: add --price IN,OUT in dollars for a million tokens"
    );
    ensure!(
        !(matches!(settings.provider, Some(ProviderKind::Manual | ProviderKind::Command))
            && (settings.max_cost.is_some() || settings.max_tokens.is_some())),
        "this provider does not count tokens, so --max-tokens and --max-cost cannot hold\nhelp: set them to 0, and use --max-iterations or --max-minutes"
    );
    Ok(())
}

pub(super) fn build(settings: &Settings, env: &Env, run_dir: &Path) -> Result<Option<Model>> {
    check_budget(settings)?;
    let named = |provider: Arc<dyn Provider>, author: &str| Model { provider, author: author.into() };
    Ok(Some(match settings.provider {
        None | Some(ProviderKind::None) => return Ok(None),
        Some(ProviderKind::Manual) => named(Arc::new(model::Manual::new(run_dir)), "manual"),
        Some(ProviderKind::Command) => {
            let line = settings.model_command.clone().context(
                "--provider command has no command to run\nhelp: add --model-command CMD, which reads the prompt on stdin",
            )?;
            named(Arc::new(model::Command::new(line, COMMAND_LIMIT)), "command")
        }
        Some(ProviderKind::Openai) => remote(&OPENAI, settings, env)?,
        Some(ProviderKind::Anthropic) => remote(&ANTHROPIC, settings, env)?,
        Some(ProviderKind::Chat) => remote(&CHAT, settings, env)?,
    }))
}

fn remote(api: &'static Api, settings: &Settings, env: &Env) -> Result<Model> {
    let own_url = settings.base_url.clone();
    let (url, model) = own_url.as_deref().or(api.default_url).zip(settings.model.as_deref().or(api.default_model)).context(
        "--provider chat needs a server and a model\nhelp: add both, as in --base-url http://localhost:11434/v1 --model qwen3",
    )?;
    ensure!(
        own_url.is_some() || is_hosted_model(api, model),
        "`{model}` does not look like a model of {url}, so kopt does not send your work there\n\
         help: name its server with --base-url, as in http://localhost:11434/v1, or give --base-url {url} if you mean that"
    );
    // A server of one's own may take no key.
    let key = key(api, env)
        .or((!is_hosted(api, url)).then(String::new))
        .with_context(|| no_key(api.key_variables[0]))?;
    let request = Request {
        model: model.into(),
        effort: settings.reasoning_effort,
        max_output_tokens: settings.max_output_tokens,
    };
    Ok(Model {
        provider: Arc::new(Remote::new(api, url, &key, request, settings.max_retries)?),
        author: model.into(),
    })
}
