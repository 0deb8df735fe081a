//! `kopt` with no subcommand: starts a run.

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use clap::CommandFactory;
use kopt_harness::spec::{Plan, suggestion};
use kopt_harness::torch::is_script;
use kopt_harness::worker::DeviceChoice;

use super::flags::{BenchFlags, SearchFlags};
use super::{Cli, Context, Exit, Failure, bad_input, provider, session};
use crate::places::Device;
use crate::run::{Lab, Run};
use crate::settings::Settings;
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
    session::drive(run, lab, args.search.draft_only, args.json, context)
}

/// Everything that can be found wrong is found before there is a run directory or a paid call.
pub(super) fn start(args: &mut Args, context: &Context) -> Result<(Run, Lab), Failure> {
    let (loaded, mut settings) = prepare(args, context).map_err(bad_input)?;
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
        lab.open(&problem, reference, &loaded.blobs)?;
    }

    let mut run = Run::create(settings, loaded.brief.clone(), &loaded.blobs, context.env.secrets())
        .map_err(bad_input)?;
    drop(loaded);
    context.console.progress(&format!("Run {} on {}", run.dir.display(), device.name));
    run.attach(&mut lab)?;
    lab.settings = run.state().settings.clone();
    Ok((run, lab))
}

fn prepare(args: &mut Args, context: &Context) -> Result<(Loaded, Settings)> {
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
    earlier.iter().try_for_each(|run| workload::inherit(&mut loaded, run))?;
    if args.search.for_agent {
        loaded.brief.library.clear();
    }
    loaded.notices.iter().for_each(|notice| context.console.note(notice));
    let mut settings = session::merge(&loaded.settings, &args.search, &args.bench, context)?;
    settings.results_dir = args.results_dir.take().unwrap_or(settings.results_dir);
    let incomplete = runnable_alone(&loaded.brief).err();
    settings.provider = Some(provider::infer(&settings, &context.env, incomplete)?);
    provider::build(&settings, &context.env, &settings.results_dir)?;
    if earlier.is_some_and(|run| run.state().settings.has_model()) && !settings.has_model() {
        context.console.note("this run has no model, so it only rechecks; name one to go on searching");
    }
    ensure!(
        !settings.results_dir.is_file(),
        "{} is a file\nhelp: give --results-dir a folder",
        settings.results_dir.display()
    );
    Ok((loaded, settings))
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
