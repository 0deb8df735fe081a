//! `kopt resume`

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::flags::{BenchFlags, SearchFlags};
use super::{Context, Exit, Failure, bad_input, optimize, provider, session};
use crate::model::{Manual, Provider};
use crate::report::check_unedited;
use crate::run::{Event, Lab, Run};
use crate::search::spool_of;
use crate::settings::Settings;
use crate::workload::{Origin, Sources};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The run's directory. Flags change its settings; --max-iterations is the new total
    pub run: PathBuf,
    /// Print summary.json and nothing else
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    pub bench: BenchFlags,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    if !Run::exists(&args.run) && args.run.join("requests").is_dir() {
        context.console.note("the original tool wrote this run, so a new run starts from its best kernel");
        let sources = Sources { workload: Some(args.run), ..Sources::default() };
        return optimize::run(
            optimize::Args {
                sources,
                search: args.search,
                bench: args.bench,
                json: args.json,
                ..optimize::Args::default()
            },
            context,
        );
    }
    let (run, lab) = open(&args, context)?;
    session::drive(run, lab, args.search.draft_only, args.json, context)
}

pub(super) fn open(args: &Args, context: &Context) -> Result<(Run, Lab), Failure> {
    let mut run = Run::open(&args.run, context.env.secrets()).map_err(bad_input)?;
    let settings = settings(&run, args, context).map_err(bad_input)?;
    let mut lab = session::lab(&settings, &args.bench, context);
    let by_model = run.state().candidates.iter().any(|candidate| candidate.proposal.origin == Origin::Model);
    let untrusted =
        settings.has_model() || args.search.for_agent || by_model || !run.state().calls.is_empty();
    lab.allow_unconfined = args.search.allow_unconfined || !untrusted;
    // Drafts can be answered anywhere. Later prompts hold measurements, which must be this device's.
    if run.state().frozen.is_some() || run.state().machine().is_none() {
        lab.machine().map_err(bad_input)?;
        run.attach(&mut lab)?;
    }
    if settings != run.state().settings {
        run.record(&Event::Settings(settings))?;
    }
    tidy_pending(&run);
    Ok((run, lab))
}

/// A kill just after a reply was recorded leaves its prompt looking as if it still wanted one.
fn tidy_pending(run: &Run) {
    let (manual, state) = (Manual::new(&run.dir), run.state());
    for (number, _) in state.calls.iter().enumerate().filter(|(_, call)| call.reply.is_some()) {
        manual.settle(&state.call_id(number));
        let _ = std::fs::remove_file(spool_of(run, number));
    }
}

fn settings(run: &Run, args: &Args, context: &Context) -> Result<Settings> {
    check_unedited(run)?;
    let old = &run.state().settings;
    let settings = session::merge(old, &args.search, &args.bench, context)?;
    ensure!(
        settings.standards() == old.standards(),
        "a run's precision, limits and --deterministic cannot change, since its verdicts depend on them\nhelp: start a new run with `kopt --from {}`",
        run.dir.display()
    );
    let mut settings = settings;
    settings.provider = Some(provider::infer(&settings, &context.env, None)?);
    // One provider's key must not go to another's server.
    if settings.api().zip(run.state().api).is_some_and(|(new, old)| new != old) {
        (settings.base_url, settings.model, settings.price) =
            (args.search.base_url.clone(), args.search.model.clone(), args.search.limits.price.clone());
    }
    provider::build(&settings, &context.env, &run.dir)?;
    session::check_device(&settings).map(|()| settings)
}
