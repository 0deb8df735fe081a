//! Starts a new run. Everything that can be found wrong is found before there is a run directory or a paid call.

use anyhow::{Context as _, Result, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::Plan;
use kopt_harness::worker::DeviceChoice;

use super::inherit::inherit;
use super::{Context, Engine, NewRun, RunOptions, Winners, baseline, consent, own_code, triton};
use crate::journal::{Run, Start};
use crate::model;
use crate::pool::WorkerLease;
use crate::settings::{Device, Overrides, ProviderKind, Settings};
use crate::support::{Failure, bad_input};
use crate::workload::{self, Brief, Loaded, Origin, Sources};

impl Engine {
    pub(super) async fn start(
        mut new: NewRun,
        given: &Overrides,
        options: RunOptions,
        context: &Context,
    ) -> Result<Self, Failure> {
        let is_own_workload = new.sources.workload.is_none() && new.sources.config.is_none();
        let from = earlier_run(&mut new, context).map_err(bad_input)?;
        let mut loaded = load(new.sources.clone(), given, context).await?;
        // That run had no initial kernel, and its best.cu comes again as a candidate.
        if from.is_some() && is_own_workload && new.sources.initial_kernel.is_none() {
            loaded.brief.initial = None;
        }
        let mut inherited = from.as_ref().map(|run| inherit(&loaded, run)).transpose().map_err(bad_input)?;
        // An agent is the run's model, and a model gets these only where it has no other kernel to start from.
        if options.for_agent && loaded.brief.initial.is_some() {
            loaded.brief.library.clear();
        }
        // A run directory's kernels may be a model's, even if no model takes part now.
        let from_run = from.is_some() || Run::exists(&loaded.home);
        let earlier = from.or_else(|| Run::read(&loaded.home, context.env.secrets()).ok());
        let earlier = earlier.as_ref().map(|run| &run.state().settings);
        let settings = settle(&new, &loaded, earlier, given, &options, context).map_err(bad_input)?;

        let has_author = settings.has_model() || options.for_agent;
        if inherited.is_none() && has_author {
            keep_to_language(&mut loaded.brief, &settings);
        }
        let winners = kept_for(&loaded, &settings, context).filter(|_| inherited.is_none());

        let mut lease = context.lease(&settings, &options);
        let has_foreign_kernels = has_author || from_run || winners.is_some();
        lease.allow_unconfined = options.allow_unconfined || !has_foreign_kernels;
        if let Some(winners) = winners {
            let device = settings.limits().narrow(&lease.machine().await.map_err(bad_input)?.device);
            inherited = winners.recall(&loaded, &settings, &device)?.map(|winner| vec![winner]);
        }
        let start = Start { brief: loaded.brief.clone(), inherited: inherited.unwrap_or_default() };
        let run = create(start, &loaded, has_author, &mut lease, context, |run| {
            consent::record_start(run, context)
        })
        .await?;
        context.reporter.progress(&format!(
            "Run {} on {}",
            run.dir.display(),
            lease.machine().await?.device.name
        ));
        let mut engine = Self::new(run, lease, options, context);
        engine.attach().await?;
        Ok(engine)
    }
}

/// kopt's own kernels in another language could win, and nobody asked for them. The user's own initial kernel stays.
fn keep_to_language(brief: &mut Brief, settings: &Settings) {
    brief.library.retain(|source| settings.allows(source));
    let is_unasked = |source: &String| !settings.allows(source) && brief.author_of(source) == Origin::Library;
    if settings.has_model() && brief.initial.as_ref().is_some_and(is_unasked) {
        brief.initial = None;
    }
}

/// The winners of earlier models, for a part that has no initial kernel.
fn kept_for(loaded: &Loaded, settings: &Settings, context: &Context) -> Option<Winners> {
    let reference = loaded.brief.reference.as_deref().filter(|_| loaded.brief.initial.is_none());
    Winners::of(reference, settings, &context.env).filter(Winners::exist)
}

/// On a thread of its own, since it may copy large files or wait for Python.
pub(super) async fn load(sources: Sources, given: &Overrides, context: &Context) -> Result<Loaded, Failure> {
    let python = given.python.clone();
    let loading = tokio::task::spawn_blocking(move || workload::load(&sources, python.as_deref()));
    let mut loaded = loading.await.map_err(anyhow::Error::from)?.map_err(bad_input)?;
    loaded.notices.drain(..).for_each(|notice| context.reporter.note(&notice));
    Ok(loaded)
}

/// Starts the worker and tests the workload, and only then makes the run's directory.
pub(super) async fn create(
    start: Start,
    loaded: &Loaded,
    has_author: bool,
    lease: &mut WorkerLease,
    context: &Context,
    before_it_appears: impl Fn(&Run),
) -> Result<Run, Failure> {
    if start.brief.builtin.is_some() && !lease.settings.has_model() {
        lease.fallback = DeviceChoice::GpuOrCpu;
    }
    let device = lease.machine().await.map_err(bad_input)?.device;
    lease
        .settings
        .device
        .get_or_insert(if device.emulated { Device::Cpu } else { Device::Gpu(device.device) }.into());
    lease.settings.check_device().map_err(bad_input)?;
    let baseline = start.brief.vendor.iter().filter_map(|vendor| match vendor {
        Implementation::Kernel(source) => Some(source),
        _ => None,
    });
    let kernels = start.brief.reference.iter().chain(&start.brief.initial).chain(baseline);
    triton::check(kernels, has_author, lease, context).await?;
    if let Ok((problem, reference)) = start.brief.complete() {
        let opened = lease.open(&problem, reference, &loaded.blobs).await;
        let warnings = opened.map_err(|error| own_code::with_lost_headers(error, loaded))?;
        warnings.iter().for_each(|warning| context.reporter.warn(warning));
        baseline::check_call(loaded, lease, device.emulated, context).await?;
    } else {
        own_code::check(loaded, lease, context).await?;
        baseline::check_file(loaded, &lease.settings).await.map_err(bad_input)?;
    }
    Run::create(&lease.settings, start, &loaded.blobs, context.env.secrets(), before_it_appears)
        .map_err(bad_input)
}

/// The run that `--from` names. With no other workload, it is the workload too.
fn earlier_run(NewRun { sources, from, .. }: &mut NewRun, context: &Context) -> Result<Option<Run>> {
    let Some(dir) = from else { return Ok(None) };
    let run = Run::read(dir, context.env.secrets())?;
    if sources.workload.is_none() && sources.config.is_none() {
        let frozen = run.frozen().context("--from has nothing to recheck\nhelp: resume that run")?;
        let has_initial = sources.source.is_none() && !frozen.initial.is_empty();
        sources.workload = Some(run.dir.clone());
        // Its config names best.cu, which the correction may have made wrong.
        sources.initial_kernel =
            sources.initial_kernel.take().or(has_initial.then(|| run.dir.join(frozen.initial_file())));
    }
    Ok(Some(run))
}

/// `earlier` is of the run that this one starts from.
fn settle(
    new: &NewRun,
    loaded: &Loaded,
    earlier: Option<&Settings>,
    given: &Overrides,
    options: &RunOptions,
    context: &Context,
) -> Result<Settings> {
    let (mut settings, env) = (model::merge(&loaded.settings, given, &context.env)?, &context.env);
    match &new.results_dir {
        Some(folder) => settings.results_dir = folder.clone(),
        None if loaded.is_foreign => consent::check_results_dir(&settings, &loaded.home)?,
        None => {}
    }
    let is_named = settings.provider.is_some();
    let only_derives = options.draft_only && loaded.brief.without_kernel().is_some();
    let gets_kernels =
        new.from.is_some() || options.for_agent || kept_for(loaded, &settings, context).is_some();
    let incomplete = runnable_alone(&loaded.brief, gets_kernels).err().filter(|_| !only_derives);
    settings.provider = model::infer(&settings, env, incomplete)?;
    if loaded.is_foreign {
        consent::check_workload(&mut settings, loaded.brief.python().is_some(), given)?;
    }
    let has_address = settings.base_url.is_some();
    model::fill_in_address(&mut settings, env, has_address)?;
    let stays_local = |other: Option<&Settings>, settings: &Settings| match other.filter(|_| !has_address) {
        Some(other) => model::check_stays_local(other, settings, given.provider.is_some()),
        None => Ok(()),
    };
    // A key that happens to be set is no request to leave the model that the earlier run had.
    let was_manual = earlier.is_some_and(|earlier| earlier.provider == Some(ProviderKind::Manual));
    if !is_named
        && settings.api().is_some()
        && !has_address
        && (was_manual || stays_local(earlier, &settings).is_err())
    {
        (settings.provider, settings.base_url) = (None, None);
    }
    [earlier, new.peer.as_ref()].into_iter().try_for_each(|other| stays_local(other, &settings))?;

    // Where a model is wanted and has no key, the provider stays absent, and the run stops until there is one.
    let wants_model = earlier.is_none() && (new.sources.config.is_some() || settings.model.is_some());
    if settings.provider.is_none() && !(wants_model && settings.max_iterations > 0) && !only_derives {
        settings.provider = Some(ProviderKind::None);
        context.reporter.note(match earlier {
            Some(_) => "this run has no model, so it only rechecks; name one to go on searching",
            None => "there is no API key, so this run has no model",
        });
    }
    // These are kept only to say where the work belongs. Nobody has given them for this run.
    if let Some(earlier) = earlier.filter(|_| !settings.has_model()) {
        (settings.base_url, settings.model_command) =
            (earlier.base_url.clone(), earlier.model_command.clone());
    }
    model::build(&settings, env, &settings.results_dir)?;
    ensure!(
        !settings.results_dir.is_file(),
        "{} is a file\nhelp: give --results-dir a folder",
        settings.results_dir.display()
    );
    Ok(settings)
}

fn runnable_alone(brief: &Brief, gets_kernels: bool) -> Result<()> {
    let (problem, reference) = brief.complete()?;
    ensure!(
        brief.initial.is_some() || !brief.library.is_empty() || gets_kernels || !is_script(reference),
        "the workload has no kernel to start from\nhelp: give one with --initial-kernel, or let a model write one"
    );
    brief
        .initial
        .iter()
        .try_for_each(|initial| Plan::parse(initial, &problem.signature).map(drop))
        .context("the initial kernel")
}
