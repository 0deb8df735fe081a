//! Opens a run that has begun, with the settings that are given now.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use kopt_harness::worker::NoGpu;

use super::search::tidy;
use super::{Context, Engine, RunOptions, consent, triton};
use crate::journal::{Event, Run};
use crate::model;
use crate::report::{check_unedited, restart_command};
use crate::settings::{Overrides, Settings};
use crate::support::{Env, Failure, bad_input};
use crate::workload::Origin;

impl Engine {
    pub(super) async fn resume(
        dir: &Path,
        given: &Overrides,
        options: RunOptions,
        context: &Context,
    ) -> Result<Self, Failure> {
        let run = Run::open(dir, context.env.secrets()).map_err(bad_input)?;
        if options.for_agent {
            consent::check_agent(&run, given).map_err(bad_input)?;
        }
        let mut settings = settle(&run, given, &context.env).map_err(bad_input)?;
        let is_own = consent::check_run(&run, &mut settings, given, context).map_err(bad_input)?;
        model::build(&settings, &context.env, dir).map_err(bad_input)?;

        let (state, mut lease) = (run.state(), context.lease(&settings, &options));
        let by_model = state.candidates.iter().any(|candidate| candidate.proposal.origin == Origin::Model);
        let is_untrusted = settings.has_model() || options.for_agent || by_model || !state.calls.is_empty();
        lease.allow_unconfined = options.allow_unconfined || (is_own && !is_untrusted);
        // Drafts can be answered anywhere. Later prompts hold measurements, which must be this device's.
        let needs_device = state.frozen.is_some()
            || state.machine().is_none()
            || settings.language != state.settings.language;
        let has_author = settings.has_model() || options.for_agent;
        let mut engine = Self::new(run, lease, options, context);
        if needs_device {
            let started = engine.lease.machine().await;
            started.map_err(|error| bad_input(engine.with_fitting_help(error)))?;
            let initial = engine.run.state().frozen.iter().map(|frozen| &frozen.initial);
            triton::check(initial.filter(|_| has_author), has_author, &mut engine.lease, context).await?;
            engine.attach().await?;
        }
        if engine.run.storable(&settings) != engine.run.state().settings {
            engine.run.record(&Event::Settings(settings))?;
        }
        // A kill just after a reply was recorded leaves its prompt looking as if it still wanted one.
        (0..engine.run.state().calls.len()).for_each(|call| tidy(&engine.run, call));
        engine.note_earlier_language();
        Ok(engine)
    }

    /// A prompt is on record once it is written, and someone may be answering it.
    fn note_earlier_language(&self) {
        let state = self.run.state();
        let open = state.turns().filter(|(call, _)| state.calls[*call].outcome.is_none());
        for (call, turn) in open.filter(|(_, turn)| !state.languages().contains(&turn.language)) {
            self.context.reporter.note(&format!(
                "prompt {} is from before --language changed, and still asks for {}, as its repairs will; the next proposal changes language",
                state.call_id(call),
                turn.language.name
            ));
        }
    }

    /// The usual help for a missing GPU is the emulator, which a timed winner cannot move to.
    fn with_fitting_help(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref().filter(|_| self.run.state().timed_winner().is_some()) {
            Some(NoGpu(cause)) => anyhow!("{cause}\n{}", self.without_a_gpu()),
            None => error,
        }
    }
}

fn settle(run: &Run, given: &Overrides, env: &Env) -> Result<Settings> {
    check_unedited(run)?;
    let old = &run.state().settings;
    let mut settings = model::merge(old, given, env)?;
    ensure!(
        settings.standards() == old.standards(),
        "a run's precision, limits and --deterministic cannot change, since its verdicts depend on them\nhelp: start a new run with {}",
        restart_command(run, "--from", &[])
    );
    settings.provider = model::infer(&settings, env, None)?;
    // One provider's key must not go to another's server.
    if settings.service().zip(run.state().service).is_some_and(|(new, old)| new != old) {
        (settings.base_url, settings.model, settings.price) =
            (given.base_url.clone(), given.model.clone(), given.price.clone());
    }
    model::fill_in_address(&mut settings, env, given.base_url.is_some())?;
    if given.base_url.is_none() {
        model::check_stays_local(old, &settings, given.provider.is_some())?;
    }
    settings.check_device().map(|()| settings)
}
