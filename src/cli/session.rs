//! What starting and resuming a run share: settings, and the loop with its progress.

use anyhow::{Result, anyhow, ensure};
use kopt_harness::random::fresh_seed;

use super::console::Console;
use super::flags::{BenchFlags, SearchFlags};
use super::{Context, Exit, Failure, closing, provider};
use crate::report::plain::one_line;
use crate::report::{Files, Status, headline, words};
use crate::run::{Event, Lab, Run, State, Termination, Topic};
use crate::search::{Ending, Experience, Search};
use crate::settings::{Device, ProviderKind, Settings};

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
    if settings.use_nsight {
        context.console.note("--use-nsight has no effect in this release");
    }
    Ok(settings)
}

pub(super) fn check_device(settings: &Settings) -> Result<()> {
    ensure!(
        settings.require_speedup.is_none() || settings.device != Some(Device::Cpu),
        "--require-speedup needs a GPU: the emulator has no times"
    );
    Ok(())
}

pub(super) fn lab(settings: &Settings, flags: &BenchFlags, context: &Context) -> Lab {
    Lab::new(
        settings.clone(),
        flags.seed.unwrap_or_else(fresh_seed),
        &context.cancel,
        context.console.listener(),
    )
}

pub(super) fn drive(
    mut run: Run,
    mut lab: Lab,
    draft_only: bool,
    json: bool,
    context: &Context,
) -> Result<Exit, Failure> {
    let (status, exit) = advance(&mut run, &mut lab, draft_only, context)?;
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
    lab: &mut Lab,
    draft_only: bool,
    context: &Context,
) -> Result<(Status, Exit)> {
    let (console, mut files) = (&context.console, Files::default());
    let model = provider::build(&lab.settings, &context.env, &run.dir)?;
    if lab.settings.nvidia_research && !lab.settings.researches() {
        console.note("this provider has no web search, so --nvidia-research falls back on kopt's own guide");
    }
    let experience = Experience::of_user(&context.env).filter(|_| !lab.settings.no_memory);
    let mut observer = |run: &Run, event: &Event| {
        narrate(console, run.state(), event);
        files.refresh(run)
    };
    let ending = Search { run, lab, model, experience, draft_only, observer: &mut observer }.drive();

    Ok(match ending.and_then(|ending| judge(run.state(), ending)).map_err(Failure::from) {
        Ok(Ending::Finished(why)) => (Status::Complete(why), Exit::Done),
        Ok(Ending::Drafted) => (Status::Drafted, Exit::Done),
        Ok(Ending::Waiting(prompts)) => (Status::Waiting(prompts), Exit::Waiting),
        Err(Failure { exit: Exit::Interrupted, .. }) => (Status::Interrupted, Exit::Interrupted),
        Err(Failure { exit, error }) => (Status::Failed(console.clean(&format!("{error:#}"))), exit),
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

fn narrate(console: &Console, state: &State, event: &Event) {
    match event {
        Event::Replied { call, usage, .. } if usage.output_tokens.is_some() => {
            console.progress(&format!("{}: replied; so far {}", state.call_id(*call), state.spending()))
        }
        Event::Refused { call, reason } if state.calls[*call].topic == Topic::Research => {
            console.note(&format!(
                "no research brief, so the run falls back on kopt's own guide: {}",
                one_line(reason, 300)
            ))
        }
        Event::Refused { call, reason } => {
            console.progress(&format!("{}: refused: {}", state.call_id(*call), one_line(reason, 200)))
        }
        Event::Drafted { call, .. } => console.progress(&format!("{}: drafted", state.call_id(*call))),
        Event::Stopped { reason, .. } if state.stop.is_some() => {
            console.progress(&format!("The model stopped: {}", one_line(reason, 300)))
        }
        Event::Frozen(frozen) => frozen.warnings.iter().for_each(|warning| console.warn(warning)),
        Event::Gauged(yardsticks) => {
            console.progress(&format!("On this GPU {}", words::ceilings(&yardsticks.ceilings)));
            yardsticks.vendor_ms.last().into_iter().for_each(|mean| {
                console.progress(&format!("To beat: {}, {}", words::vendor_name(state), words::time(*mean)))
            });
            yardsticks.warnings.iter().for_each(|warning| console.warn(warning));
        }
        Event::Evaluated { candidate, result } => {
            let candidate = &state.candidates[*candidate];
            let outcome = one_line(&words::outcome(state, candidate), 200);
            console.progress(&format!(
                "[{}/{}] {}: {outcome}",
                candidate.label(),
                state.settings.max_iterations,
                candidate.proposal.change
            ));
            result
                .findings
                .iter()
                .flat_map(words::sweep)
                .take(1)
                .for_each(|line| console.progress(&format!("      {line}")));
            result.evaluation.warnings.iter().for_each(|warning| console.warn(warning));
        }
        _ => {}
    }
}

/// Says how to go on.
fn advise(console: &Console, run: &Run, status: &Status) {
    let dir = run.dir.display().to_string();
    let resume = format!("kopt resume {}", shlex::try_quote(&dir).unwrap_or_default());
    match status {
        Status::Waiting(prompts) => {
            for prompt in prompts {
                let reply = prompt.with_file_name(prompt.file_name().unwrap_or_default().to_string_lossy().replace(".prompt.", ".reply."));
                console.progress(&format!("Give {} to a model, and save its reply as {}", prompt.display(), reply.display()));
            }
            console.progress(&format!("Then run: {resume}"));
        }
        Status::Drafted => console.progress(&format!(
            "Review input_cases.json, reference.cu and initial.cu in {dir}.\nGo on with `{resume}`, or edit them and start with `kopt --workload {dir}`."
        )),
        Status::Interrupted => console.progress(&format!("Interrupted, with everything saved. Go on with: {resume}")),
        Status::Failed(error) => console.progress(&format!("error: {error}\nEverything is saved. Go on with: {resume}")),
        Status::Complete(why) if run.state().settings.has_model() || *why != Termination::IterationLimit => console.progress(&format!("The search ended: {why}")),
        Status::Running | Status::Complete(_) => {}
    }
}
