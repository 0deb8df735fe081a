//! Chooses and builds the model's provider from the settings and the keys present.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use kopt_harness::spec::NoLaunchLine;

use crate::input::Env;
use crate::model::{self, DEFAULT_BASE_URL, DEFAULT_MODEL, Provider};
use crate::search::Model;
use crate::settings::{ProviderKind, Settings};

const COMMAND_LIMIT: Duration = Duration::from_secs(3600);
const NO_KEY: &str = "this needs a model, and there is no API key. There are three ways on:\n  \
    1. set OPENAI_API_KEY, in the environment or in a .env file here\n  \
    2. add --provider manual, and answer the prompt files with any model\n  \
    3. try a built-in workload, which needs no model: kopt --workload softmax";

fn base_url(settings: &Settings, env: &Env) -> Option<String> {
    settings.base_url.clone().or(env.get("OPENAI_BASE_URL"))
}

/// `incomplete` is why the workload cannot run without a model, if it cannot.
pub(super) fn infer(
    settings: &Settings,
    env: &Env,
    model_named: bool,
    incomplete: Option<anyhow::Error>,
) -> Result<ProviderKind> {
    let reachable = env.get("OPENAI_API_KEY").or(base_url(settings, env)).is_some();
    match (settings.provider, incomplete) {
        (Some(ProviderKind::None), Some(cause)) => Err(cause),
        (Some(provider), _) => Ok(provider),
        _ if settings.model_command.is_some() => Ok(ProviderKind::Command),
        _ if reachable || model_named => Ok(ProviderKind::Openai),
        (None, None) => Ok(ProviderKind::None),
        (None, Some(cause)) if cause.is::<NoLaunchLine>() => Err(cause),
        (None, Some(cause)) => {
            bail!("{}, so {NO_KEY}", cause.to_string().lines().next().unwrap_or_default())
        }
    }
}

pub(super) fn build(settings: &Settings, env: &Env, run_dir: &Path) -> Result<Option<Model>> {
    let (provider, author): (Box<dyn Provider>, &str) = match settings.provider {
        None | Some(ProviderKind::None) => return Ok(None),
        Some(ProviderKind::Manual) => (Box::new(model::Manual::new(run_dir)), "manual"),
        Some(ProviderKind::Command) => {
            let line = settings.model_command.clone().context(
"--provider command has no command to run\nhelp: add --model-command CMD, which reads the prompt on stdin",
)?;
            (Box::new(model::Command::new(line, COMMAND_LIMIT)), "command")
        }
        Some(ProviderKind::Openai) => {
            let (url, name) = (base_url(settings, env), settings.model.as_deref().unwrap_or(DEFAULT_MODEL));
            // A server of one's own may take no key.
            let key = env.get("OPENAI_API_KEY").or(url.as_ref().map(|_| String::new())).context(NO_KEY)?;
            let effort = settings
                .reasoning_effort
                .to_possible_value()
                .map(|value| value.get_name().to_owned())
                .unwrap_or_default();
            (
                Box::new(model::OpenAi::new(
                    url.as_deref().unwrap_or(DEFAULT_BASE_URL),
                    key,
                    name.into(),
                    effort,
                    settings.max_retries,
                )?),
                name,
            )
        }
    };
    Ok(Some(Model { provider, author: author.into() }))
}
