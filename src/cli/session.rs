//! What starting and resuming a run share: settings, and the loop with its progress.

use anyhow::{Result, anyhow, ensure};
use kopt_harness::support::random::fresh_seed;

use super::flags::{BenchFlags, SearchFlags};
use super::narration::{advise, narrate};
use super::{Context, Exit, Failure, closing, provider};
use crate::settings::{Device, ProviderKind, Settings};

use crate::advice::words;
use crate::engine::search::{Ending, Experience, Search, SharedLimit};
use crate::journal::{Event, Run, State};
use crate::pool::WorkerLease;
use crate::report::{Files, Status, headline};

pub(super) fn merge(
    stored: &Settings,
    search: &SearchFlags,
    bench: &BenchFlags,
    context: &Context,
) -> Result<Settings> {
    let mut settings = stored.with(search)?.with(bench)?;
    settings.nvidia_research &= !search.no_nvidia_research;
    match search.provider {
        None if search.model_command.is_some() => settings.provider = Some(ProviderKind::Command),
        // A server that was named keeps its API when only the model changes.
        None if settings.base_url.is_some()
            && matches!(settings.provider, Some(ProviderKind::Anthropic | ProviderKind::Openai)) => {}
        None if settings.provider == Some(ProviderKind::Chat) => {}
        None if search.model.is_some() || search.base_url.is_some() => {
            settings.provider = provider::implied(&settings, &context.env, true)
        }
        _ => {}
    }

    Ok(settings)
}

pub(super) fn check_device(settings: &Settings) -> Result<()> {
    ensure!(
        settings.require_speedup.is_none() || settings.home().device != Some(Device::Cpu),
        "--require-speedup needs a GPU: the emulator has no times"
    );
    Ok(())
}

pub(super) fn lab(settings: &Settings, flags: &BenchFlags, context: &Context) -> WorkerLease {
    let mut lab = WorkerLease::new(
        settings.clone(),
        flags.seed.unwrap_or_else(fresh_seed),
        &context.cancel,
        context.console.listener(),
    );
    lab.station = context.station.clone().unwrap_or(lab.station);
    lab
}

pub(super) fn drive(
    mut run: Run,
    mut lab: WorkerLease,
    search: &SearchFlags,
    json: bool,
    context: &Context,
) -> Result<Exit, Failure> {
    let (status, exit) = advance(&mut run, &mut lab, search, &|_| None, context)?;
    drop(lab);
    let console = &context.console;
    let (summary, written) = Files::finish(&run, &status);
    summary.warnings.iter().chain(&summary.plot_error).for_each(|warning| console.warn(warning));
    advise(console, &run, &status);
    if json {
        console.json(&summary);
    } else {
        closing::print(console, &run, &status, &summary);
    }
    written?;
    Ok(exit)
}

/// Does all that is due, and narrates it.
pub(super) fn advance(
    run: &mut Run,
    lab: &mut WorkerLease,
    search: &SearchFlags,
    shared_limit: SharedLimit,
    context: &Context,
) -> Result<(Status, Exit)> {
    let (console, mut files) = (&context.console, Files::default());
    if lab.settings.provider.is_none() {
        return Ok((Status::Failed(provider::no_model()), Exit::BadInput));
    }
    let (model, draft_only) = (provider::build(&lab.settings, &context.env, &run.dir)?, search.draft_only);
    if lab.settings.nvidia_research && !lab.settings.researches() {
        console.note("this provider has no web search, so --nvidia-research falls back on kopt's own guide");
    }
    if lab.settings.has_spares() && lab.settings.parallel == 1 && run.state().inherited.is_empty() {
        console
            .note("one proposer keeps one worker busy; the others help with --parallel, or in `kopt batch`");
    }
    let experience =
        Experience::of(run, &context.env, search.all_lessons).filter(|_| !lab.settings.no_memory);
    let mut observer = |run: &Run, event: &Event| {
        narrate(console, run.state(), event);
        // A kill from here on must not leave a summary whose cost lacks this request.
        if matches!(event, Event::Sent { .. }) {
            files.hurry();
        }
        files.refresh(run).map(|notices| notices.iter().for_each(|notice| console.warn(notice)))
    };
    let ending =
        Search { run, lab, model, experience, draft_only, shared_limit, observer: &mut observer }.drive();

    Ok(match ending.and_then(|ending| judge(run.state(), ending)).map_err(Failure::from) {
        Ok(Ending::Finished(why)) => (Status::Complete(why), Exit::Done),
        Ok(Ending::Drafted) => (Status::Drafted, Exit::Done),
        Ok(Ending::Waiting(prompts)) => (Status::Waiting(prompts), Exit::Waiting),
        Err(Failure { exit: Exit::Interrupted, .. }) => (Status::Interrupted, Exit::Interrupted),
        Err(Failure { exit, error }) => (Status::Failed(console.clean_message(&format!("{error:#}"))), exit),
    })
}

/// A search that ran to its end may still have failed.
fn judge(state: &State, ending: Ending) -> Result<Ending> {
    if let Ending::Finished(_) = ending {
        let (over, lead) = headline(state).ok_or_else(|| anyhow!("no candidate is correct"))?;
        if let Some(least) = state.settings.require_speedup {
            ensure!(
                lead.speedup >= least,
                "the speedup over {over} is {}, short of the required {least}×",
                words::ratio(lead)
            );
        }
    }
    Ok(ending)
}
