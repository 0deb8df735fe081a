//! Chooses and builds the model's provider from the settings and the keys present.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::NoLaunchLine;

use crate::input::Env;
use crate::model::{self, ANTHROPIC, Api, CHAT, OPENAI, Provider, Remote, Request};
use crate::search::Model;
use crate::settings::{ProviderKind, Settings};

const COMMAND_LIMIT: Duration = Duration::from_secs(3600);

fn no_key(variables: &str) -> String {
    format!(
        "this needs a model, and there is no API key. There are three ways on:\n  \
        1. set {variables}, in the environment or in a .env file here\n  \
        2. add --provider manual, and answer the prompt files with any model\n  \
        3. try a built-in workload, which needs no model: kopt --workload softmax"
    )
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

/// `incomplete` is why the workload cannot run without a model, if it cannot.
pub(super) fn infer(
    settings: &Settings,
    env: &Env,
    incomplete: Option<anyhow::Error>,
) -> Result<ProviderKind> {
    let implied =
        settings.model_command.as_ref().map(|_| ProviderKind::Command).or(implied(settings, env, false));
    match (settings.provider.or(implied), incomplete) {
        (Some(ProviderKind::None), Some(cause)) => Err(cause),
        (Some(provider), _) => Ok(provider),
        (None, None) => Ok(ProviderKind::None),
        (None, Some(cause)) if cause.is::<NoLaunchLine>() => Err(cause),
        (None, Some(cause)) => {
            let ways = no_key("OPENAI_API_KEY or ANTHROPIC_API_KEY");
            bail!("{}, so {ways}", cause.to_string().lines().next().unwrap_or_default())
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
    let own_url = settings.base_url.clone().or(env.get(api.url_variable));
    let (url, model) = own_url.as_deref().or(api.default_url).zip(settings.model.as_deref().or(api.default_model)).context(
        "--provider chat needs a server and a model\nhelp: add both, as in --base-url http://localhost:11434/v1 --model qwen3",
    )?;
    // A server of one's own may take no key.
    let key = key(api, env)
        .or(own_url.as_ref().map(|_| String::new()))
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
