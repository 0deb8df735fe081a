//! A run of one kernel as it is, with no model and no tuning, in a temporary folder.

use std::path::Path;

use anyhow::{Context as _, Result};
use kopt_harness::check::Implementation;
use kopt_harness::evaluate::Evaluation;
use kopt_harness::evaluate::Evaluator;
use kopt_harness::measure::{Ratio, TorchTimes};
use kopt_harness::support::temp_folder::TempFolder;
use kopt_harness::worker::Machine;

use super::start::{create, load};
use super::{Context, Engine, RunOptions, consent, draft};
use crate::advice::{Diagnosis, words};
use crate::journal::{Event, Start};
use crate::settings::{Overrides, ProviderKind, Settings};
use crate::support::{Failure, bad_input};
use crate::workload::{Brief, Sources};

/// All that is known of the kernel.
pub(crate) struct OneKernel {
    pub evaluation: Evaluation,
    pub diagnosis: Option<Diagnosis>,
    pub machine: Machine,
    pub torch: Option<TorchTimes>,
    pub vendor_name: &'static str,
}

impl Engine {
    pub(super) async fn for_kernel(
        sources: Sources,
        file: &Path,
        given: &Overrides,
        options: RunOptions,
        context: &Context,
    ) -> Result<Self, Failure> {
        let (mut loaded, scratch) = (load(sources, given, context).await?, TempFolder::private()?);
        let signature = loaded.brief.complete().map_err(bad_input)?.0.signature;
        let source = loaded.read_kernel(file, &signature).map_err(bad_input)?;
        loaded.notices.iter().for_each(|notice| context.reporter.note(notice));
        let stored = loaded.settings.with(given).map_err(bad_input)?;
        let mut settings = Settings {
            results_dir: scratch.path().into(),
            provider: Some(ProviderKind::None),
            tune_seconds: 0.0,
            require_speedup: None,
            ..stored
        };
        if loaded.is_foreign {
            consent::check_workload(&mut settings, loaded.brief.has_script(), given).map_err(bad_input)?;
        }

        let mut lease = context.lease(&settings, &options);
        lease.allow_unconfined = options.allow_unconfined;
        let start = Start { brief: Brief { initial: None, ..loaded.brief.clone() }, inherited: Vec::new() };
        let run = create(start, &loaded, &mut lease, context, |_| ()).await?;
        let mut engine = Self { _folder: Some(scratch), ..Self::new(run, lease, options, context) };
        engine.attach().await?;
        let frozen = draft::freeze(&engine.run, &mut engine.lease, context).await?;
        engine.run.record(&frozen)?;
        engine.run.record(&Event::Proposed(engine.run.proposal(&source)?))?;
        Ok(engine)
    }

    /// For an engine that was opened on one kernel.
    pub(crate) async fn evaluate_kernel(&mut self) -> Result<OneKernel> {
        if !self.run.state().emulated() {
            let baselines = self.measure_baselines().await?;
            self.run.record(&baselines)?;
        }
        let evaluated = self.evaluate(0).await?;
        self.run.record(&evaluated)?;
        let (state, candidate) = (self.run.state(), &self.run.state().candidates[0]);
        let mut evaluation = candidate.evaluation().context("the kernel has no verdict")?.clone();
        evaluation.warnings.extend_from_slice(&self.run.frozen()?.warnings);
        evaluation.warnings.extend(state.baselines.iter().flat_map(|found| found.warnings.clone()));
        Ok(OneKernel {
            evaluation,
            diagnosis: state.diagnosis(candidate, None),
            machine: state.machine().context("the run has no device")?.clone(),
            torch: state.baselines.as_ref().and_then(|found| found.torch.clone()),
            vendor_name: words::vendor_name(state),
        })
    }

    /// The kernel's lead in a paired measurement, if it is correct. What goes wrong there goes into `evaluation`.
    pub(crate) async fn lead_over_reference(&mut self, evaluation: &mut Evaluation) -> Result<Option<Ratio>> {
        let Some((best, reference)) = self.run.state().best().zip(self.timed_reference()?) else {
            return Ok(None);
        };
        let implementations = vec![Implementation::Candidate(self.run.source(best)?), reference];
        Ok(match self.worker().await?.compare(implementations).await? {
            Ok((comparison, warnings)) => {
                evaluation.warnings.extend(warnings);
                comparison.0.get(1).map(|reference| reference.lead)
            }
            Err(failure) => {
                evaluation.fail(failure);
                None
            }
        })
    }
}
