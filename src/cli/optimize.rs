//! `kopt` with no subcommand: starts a run.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use clap::CommandFactory;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Plan, suggestion};
use kopt_harness::worker::DeviceChoice;

use super::flags::{BenchFlags, SearchFlags};
use super::{Cli, Context, Exit, Failure, bad_input, provider, session, stored};
use crate::engine::inherit;
use crate::journal::{Proposal, Run, Start, State};
use crate::pool::WorkerLease;
use crate::settings::{Device, ProviderKind, Settings};
use crate::workload::{self, Brief, Loaded, Sources};

#[derive(Debug, Default, clap::Args)]
pub(super) struct Args {
    /// The same as --config, as the original tool took it
    #[arg(hide = true, value_name = "CONFIG", conflicts_with_all = ["config", "workload"])]
    pub config_file: Option<PathBuf>,
    /// Where run directories go [default: results]
    #[arg(long, value_name = "DIR")]
    pub results_dir: Option<PathBuf>,
    /// Recheck this run's candidates first, with no model call; with no other workload, its edited files are used
    #[arg(long, value_name = "RUN")]
    pub from: Option<PathBuf>,
    /// Print summary.json and nothing else
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub sources: Sources,
    #[command(flatten)]
    pub search: SearchFlags,
    #[command(flatten)]
    pub bench: BenchFlags,
}

pub(super) fn run(mut args: Args, context: &Context) -> Result<Exit, Failure> {
    let (run, lab) = start(&mut args, context)?;
    session::drive(run, lab, &args.search, args.json, context)
}

/// Everything that can be found wrong is found before there is a run directory or a paid call.
pub(super) fn start(args: &mut Args, context: &Context) -> Result<(Run, WorkerLease), Failure> {
    let (loaded, inherited, mut settings) = prepare(args, context).map_err(bad_input)?;
    let mut lab = session::lab(&settings, &args.bench, context);
    // A run directory's kernels may be a model's, even if no model takes part now.
    let from_run = args.from.is_some() || args.sources.workload.as_deref().is_some_and(Run::exists);
    lab.allow_unconfined =
        args.search.allow_unconfined || !(settings.has_model() || from_run || args.search.for_agent);
    if loaded.brief.builtin.is_some() && !settings.has_model() {
        lab.fallback = DeviceChoice::GpuOrCpu;
    }
    let device = lab.machine().map_err(bad_input)?.device;
    settings
        .device
        .get_or_insert(if device.emulated { Device::Cpu } else { Device::Gpu(device.device) }.into());
    session::check_device(&settings).map_err(bad_input)?;
    if let Ok((problem, reference)) = loaded.brief.complete() {
        lab.open(&problem, reference, &loaded.blobs)?
            .iter()
            .for_each(|warning| context.console.warn(warning));
    }

    let record = |run: &Run| stored::record_start(run, context);
    let mut run = Run::create(
        &settings,
        Start { brief: loaded.brief.clone(), inherited },
        &loaded.blobs,
        context.env.secrets(),
        record,
    )
    .map_err(bad_input)?;
    drop(loaded);
    context.console.progress(&format!("Run {} on {}", run.dir.display(), device.name));
    run.attach(&mut lab)?;
    lab.settings = settings;
    Ok((run, lab))
}

fn prepare(args: &mut Args, context: &Context) -> Result<(Loaded, Vec<Proposal>, Settings)> {
    if let Some(file) = args.config_file.take() {
        if !file.exists() && file.extension().is_none() {
            let commands: Vec<String> =
                Cli::command().get_subcommands().map(|command| command.get_name().into()).collect();
            bail!(
                "no command or config file is named `{}`{}",
                file.display(),
                suggestion(&file.to_string_lossy(), commands)
            );
        }
        ensure!(
            file.extension() != Some("cu".as_ref()),
            "{0} is no config\nhelp: optimize it with `kopt --source {0} --description TEXT`",
            file.display()
        );
        let named = if file.is_dir() { &mut args.sources.workload } else { &mut args.sources.config };
        *named = Some(file);
    }
    let earlier = args.from.as_ref().map(|dir| Run::read(dir, context.env.secrets())).transpose()?;
    let sources = &mut args.sources;
    if let Some(run) = earlier.as_ref().filter(|_| sources.workload.is_none() && sources.config.is_none()) {
        run.frozen().context("--from has nothing to recheck\nhelp: resume that run")?;
        sources.workload = Some(run.dir.clone());
        // Its config names best.cu, which the correction may have made wrong.
        sources.initial_kernel =
            sources.initial_kernel.take().or(sources.source.is_none().then(|| run.dir.join("initial.cu")));
    }
    let mut loaded = workload::load(sources, args.bench.python.as_deref())?;
    let inherited = earlier.as_ref().map(|run| inherit(&loaded, run)).transpose()?.unwrap_or_default();
    if args.search.for_agent {
        loaded.brief.library.clear();
    }
    loaded.notices.iter().for_each(|notice| context.console.note(notice));
    let mut settings = session::merge(&loaded.settings, &args.search, &args.bench, context)?;
    match args.results_dir.take() {
        Some(folder) => settings.results_dir = folder,
        None if loaded.is_foreign => stored::check_results_dir(&settings, &loaded.home)?,
        None => {}
    }
    let earlier = earlier.or_else(|| Run::read(&loaded.home, context.env.secrets()).ok());
    choose_model(&mut settings, &loaded, earlier.as_ref().map(Run::state), args, context)?;
    provider::build(&settings, &context.env, &settings.results_dir)?;
    ensure!(
        !settings.results_dir.is_file(),
        "{} is a file\nhelp: give --results-dir a folder",
        settings.results_dir.display()
    );
    Ok((loaded, inherited, settings))
}

/// `earlier` is the run that this one starts from. The provider stays absent if a model is wanted and has no key.
fn choose_model(
    settings: &mut Settings,
    loaded: &Loaded,
    earlier: Option<&State>,
    args: &Args,
    context: &Context,
) -> Result<()> {
    let (search, env, is_named) = (&args.search, &context.env, settings.provider.is_some());
    settings.provider = provider::infer(settings, env, runnable_alone(&loaded.brief).err())?;
    if loaded.is_foreign {
        stored::check_workload(settings, loaded.brief.has_script(), search, &args.bench)?;
    }
    let is_given = settings.base_url.is_some();
    provider::fill_in_address(settings, env, is_given)?;
    if let Some(earlier) = earlier.filter(|_| !is_given) {
        match provider::check_stays_local(&earlier.settings, earlier.api, settings, search.provider.is_some())
        {
            // A key that happens to be set is no request.
            Err(_) if !is_named => (settings.provider, settings.base_url) = (None, None),
            checked => checked?,
        }
    }
    let asks_for_one = earlier.is_none() && (args.sources.config.is_some() || settings.model.is_some());
    if settings.provider.is_none() && !(asks_for_one && settings.max_iterations > 0) {
        settings.provider = Some(ProviderKind::None);
        context.console.note(match earlier {
            Some(_) => "this run has no model, so it only rechecks; name one to go on searching",
            None => "there is no API key, so this run has no model",
        });
    }
    Ok(())
}

fn runnable_alone(brief: &Brief) -> Result<()> {
    let (problem, reference) = brief.complete()?;
    ensure!(
        brief.initial.is_some() || !is_script(reference),
        "the workload has no kernel to start from\nhelp: give one with --initial-kernel, or let a model draft it"
    );
    brief
        .initial
        .iter()
        .try_for_each(|initial| Plan::parse(initial, &problem.signature).map(drop))
        .context("the initial kernel")
}
