//! `kopt resume`

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use kopt_harness::support::cancel::Cancelled;
use kopt_harness::worker::LinkLost;

use super::flags::{BenchFlags, SearchFlags};
use super::{Context, Exit, Failure, bad_input, optimize, provider, session, stored};
use crate::engine::search::tidy;
use crate::journal::{Event, Run};
use crate::pool::WorkerLease;
use crate::report::check_unedited;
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
    session::drive(run, lab, &args.search, args.json, context)
}

pub(super) fn open(args: &Args, context: &Context) -> Result<(Run, WorkerLease), Failure> {
    let mut run = Run::open(&args.run, context.env.secrets()).map_err(bad_input)?;
    let settings = settings(&run, args, context).map_err(bad_input)?;
    let is_own = stored::check_run(&run, &settings, &args.search, &args.bench, context).map_err(bad_input)?;
    provider::build(&settings, &context.env, &run.dir).map_err(bad_input)?;
    let mut lab = session::lab(&settings, &args.bench, context);
    let by_model = run.state().candidates.iter().any(|candidate| candidate.proposal.origin == Origin::Model);
    let untrusted =
        settings.has_model() || args.search.for_agent || by_model || !run.state().calls.is_empty();
    lab.allow_unconfined = args.search.allow_unconfined || (is_own && !untrusted);
    // Drafts can be answered anywhere. Later prompts hold measurements, which must be this device's.
    if run.state().frozen.is_some() || run.state().machine().is_none() {
        lab.machine()
            .map_err(|error| match run.state().timed_winner() {
                Some(_) if !error.is::<LinkLost>() && !error.is::<Cancelled>() => {
                    let message = format!("{error:#}");
                    anyhow!(
                        "{}\n{}",
                        message.split("\nhelp: use --device cpu").next().unwrap_or_default(),
                        run.without_a_gpu()
                    )
                }
                _ => error,
            })
            .map_err(bad_input)?;
        run.attach(&mut lab)?;
    }
    if run.storable(&settings) != run.state().settings {
        run.record(&Event::Settings(settings))?;
    }
    tidy_pending(&run);
    Ok((run, lab))
}

/// A kill just after a reply was recorded leaves its prompt looking as if it still wanted one.
fn tidy_pending(run: &Run) {
    (0..run.state().calls.len()).for_each(|call| tidy(run, call));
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
    settings.provider = provider::infer(&settings, &context.env, None)?;
    let (search, api) = (&args.search, run.state().api);
    // One provider's key must not go to another's server.
    if settings.api().zip(api).is_some_and(|(new, old)| new != old) {
        (settings.base_url, settings.model, settings.price) =
            (search.base_url.clone(), search.model.clone(), search.limits.price.clone());
    }
    provider::fill_in_address(&mut settings, &context.env, search.base_url.is_some())?;
    if search.base_url.is_none() {
        provider::check_stays_local(old, api, &settings, search.provider.is_some())?;
    }
    session::check_device(&settings).map(|()| settings)
}
