//! Commands, addresses and folders that a run or a workload names. They are data until the user gives them.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::lang::torch::{default_python, is_script};
use kopt_harness::lang::{Language, TRITON};

use super::Context;
use super::trust::Trust;
use crate::journal::{Run, State};
use crate::model;
use crate::settings::{Overrides, ProviderKind, Settings};
use crate::support::address::{self, REDACTED};
use crate::support::{Env, refuse_links};

const ADDRESS: &str = "--base-url";
const STARTED: &str = "started";
const SCRIPT: &str = "script";

/// Something that settings would have kopt run or contact.
struct Use {
    flag: &'static str,
    /// An address is trusted with one provider's key.
    kind: String,
    value: String,
    is_given: bool,
}

/// What these settings use. `is_given` is for what the flags hold.
fn uses(settings: &Settings, runs_python: bool, given: &Overrides) -> Vec<Use> {
    let one = |flag: &'static str, value: &String, is_given| Use {
        flag,
        kind: flag.into(),
        value: value.clone(),
        is_given,
    };
    let command = settings.model_command.iter().filter(|_| settings.provider == Some(ProviderKind::Command));
    let address = model::own_address(settings).map(|url| Use {
        kind: format!("{:?}", settings.provider),
        ..one(ADDRESS, url, given.base_url.is_some())
    });
    let python = settings.python.iter().filter(|_| runs_python);
    let workers = settings.worker_command.iter();
    (command.map(|line| one("--model-command", line, given.model_command.is_some())))
        .chain(settings.agent().map(|name| one("--provider", &name.into(), given.provider.is_some())))
        .chain(address)
        .chain(workers.map(|line| one("--worker-command", line, !given.worker_command.is_empty())))
        .chain(python.map(|program| one("--python", program, given.python.is_some())))
        .collect()
}

fn shown(flag: &str, value: &str) -> String {
    format!("\n  {flag} {}", shlex::try_quote(&address::public_in(value)).unwrap_or_default())
}

fn script(state: &State) -> Option<&String> {
    let reference = state.frozen.as_ref().map(|frozen| &frozen.reference).or(state.brief.reference.as_ref());
    let vendor = state.frozen.as_ref().map_or(&state.brief.vendor, |frozen| &frozen.vendor);
    reference.filter(|reference| is_script(reference)).or(vendor.as_ref().and_then(Implementation::script))
}

fn has_triton(state: &State, settings: &Settings) -> bool {
    let asked = settings.language.map_or_else(|| state.languages(), |asked| asked.list());
    let proposed = state.candidates.iter().map(|candidate| candidate.proposal.language);
    let own = state.brief.reference.iter().chain(&state.brief.initial).map(|source| Language::of(source));
    asked.into_iter().chain(proposed).chain(own).any(|language| language == &TRITON)
}

/// Stops if a workload folder's settings would be acted on, and takes out those that would not be.
pub(super) fn check_workload(settings: &mut Settings, has_script: bool, given: &Overrides) -> Result<()> {
    let all = uses(settings, has_script, given).into_iter();
    let unasked: String =
        all.filter(|each| !each.is_given).map(|each| shown(each.flag, &each.value)).collect();
    refuse_workload(&unasked)?;
    settings.base_url.take_if(|_| given.base_url.is_none());
    settings.model_command.take_if(|_| given.model_command.is_none());
    settings.python.take_if(|_| given.python.is_none());
    Ok(())
}

/// `home` is the workload's folder. The original tool's runs each name the folder that they lie in.
pub(super) fn check_results_dir(settings: &Settings, home: &Path) -> Result<()> {
    let holds_workload = settings
        .results_dir
        .canonicalize()
        .is_ok_and(|results| home.join("..").canonicalize().is_ok_and(|parent| parent == results));
    let is_default = settings.results_dir == Settings::default().results_dir
        || (holds_workload && home.join("requests").is_dir());
    let folder = settings.results_dir.display().to_string();
    refuse_workload(&if is_default { String::new() } else { shown("--results-dir", &folder) })
}

fn refuse_workload(unasked: &str) -> Result<()> {
    if unasked.is_empty() {
        return Ok(());
    }
    bail!(
        "the workload's config asks for this, and a workload may be someone else's:{unasked}\n\
         help: give each flag yourself, with that value or another, or name the config with --config if you trust it"
    )
}

/// Notes all that a new run uses as the user's own.
pub(super) fn record_start(run: &Run, context: &Context) {
    let (state, trust) = (run.state(), Trust::of(run, &context.env));
    let all = uses(&state.settings, true, &Overrides::default());
    let mut entries = vec![(STARTED, "")];
    entries.extend(script(state).map(|script| (SCRIPT, script.as_str())));
    // An address in a `.env` holds only where that file is.
    let in_file = model::address_variable(&state.settings, &context.env)
        .is_some_and(|name| context.env.is_from_file(name));
    entries.extend(
        all.iter().filter(|each| !(in_file && each.flag == ADDRESS)).map(|each| (&*each.kind, &*each.value)),
    );
    record(&trust, entries, context);
}

fn record(trust: &Trust, entries: Vec<(&str, &str)>, context: &Context) {
    // A run that uses nothing can be resumed without a record.
    let matters = entries.iter().any(|(kind, _)| *kind != STARTED);
    if let Err(error) = entries.into_iter().try_for_each(|(kind, value)| trust.add(kind, value))
        && matters
    {
        context
            .reporter
            .note(&format!("to resume this run, give its commands and addresses again: {error:#}"));
    }
}

/// What the user once allowed a run does not pass to an agent that opens it.
pub(super) fn check_agent(run: &Run, given: &Overrides) -> Result<()> {
    ensure!(
        given.python.is_some() || script(run.state()).is_none(),
        "the reference or baseline of {} is Python, and would run with the user's rights\n\
         help: have the user name an interpreter, as in `kopt mcp --python python3`",
        run.dir.display()
    );
    Ok(())
}

/// Stops unless the user gave all that `settings` use, now or for this run before. Returns whether they started it.
/// A Python that they did not give is taken out if the run has no use for one, since any later kernel may be in Triton.
pub(super) fn check_run(
    run: &Run,
    settings: &mut Settings,
    given: &Overrides,
    context: &Context,
) -> Result<bool> {
    let (trust, script, dir) = (Trust::of(run, &context.env), script(run.state()), run.dir.display());
    let is_idle = script.is_none() && !has_triton(run.state(), settings) && given.python.is_none();
    settings.python.take_if(|python| is_idle && !trust.has("--python", python));
    let mut all = uses(&run.storable(settings), true, given);
    let (mut unasked, mut entries) = (String::new(), Vec::new());
    all.retain(|each| {
        each.flag != ADDRESS || each.is_given || model::address_variable(settings, &context.env).is_none()
    });
    for Use { flag, kind, value, is_given } in &all {
        match (is_given, trust.has(kind, value)) {
            (true, _) => entries.push((kind.as_str(), value.as_str())),
            (false, false) => unasked += &shown(flag, value),
            (false, true) if value.contains(REDACTED) => bail!(
                "{dir} does not store the parts of this that could hold a key:{}\nhelp: give the flag again, in full",
                shown(flag, value)
            ),
            (false, true) => {}
        }
    }
    match script {
        Some(script) if given.python.is_some() => entries.push((SCRIPT, script)),
        Some(script) if !trust.has(SCRIPT, script) => {
            unasked += &format!(
                "{}   (its reference or baseline is Python, and runs with your rights)",
                shown("--python", &default_python())
            )
        }
        _ => {}
    }
    if !unasked.is_empty() {
        bail!(
            "{dir} asks for this, and there is no record here that you gave it:{unasked}\n\
             help: give each flag once, with that value if you trust it, or with another; \
             --provider none needs no model, and --worker-command 'kopt worker' is this machine"
        );
    }
    let is_own = trust.has(STARTED, "");
    for name in ["journal.jsonl", "blobs", "calls", "pending"].iter().filter(|_| !is_own) {
        refuse_links(&run.dir, name)?;
    }
    record(&trust, entries, context);
    Ok(is_own)
}

/// The interpreter that a run names, if this user gave it.
pub(crate) fn own_python<'a>(run: &'a Run, env: &Env) -> Option<&'a str> {
    run.state().settings.python.as_deref().filter(|python| Trust::of(run, env).has("--python", python))
}
