//! A run of one kernel as it is, with no model and no tuning, in a temporary folder.

use std::path::Path;

use anyhow::{Context as _, Result};
use kopt_harness::check::Implementation;
use kopt_harness::evaluate::Evaluation;
use kopt_harness::evaluate::Evaluator;
use kopt_harness::measure::{Comparison, Entrant, Ratio, TorchTimes};
use kopt_harness::support::temp_folder::TempFolder;
use kopt_harness::worker::Machine;

use super::start::{create, load};
use super::{Context, Engine, RunOptions, consent, draft, triton};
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
    /// Over the faster form of a PyTorch baseline.
    pub lead: Option<Ratio>,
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
            consent::check_workload(&mut settings, loaded.brief.python().is_some(), given)
                .map_err(bad_input)?;
        }

        let mut lease = context.lease(&settings, &options);
        lease.allow_unconfined = options.allow_unconfined;
        let start = Start { brief: Brief { initial: None, ..loaded.brief.clone() }, inherited: Vec::new() };
        let run = create(start, &loaded, false, &mut lease, context, |_| ()).await?;
        triton::check([&source].into_iter(), false, &mut lease, context).await?;
        let mut engine = Self {
            unjudged_initial: loaded.brief.initial,
            _folder: Some(scratch),
            ..Self::new(run, lease, options, context)
        };
        engine.lease.run = None;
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
        evaluation.warnings.splice(..0, evaluation.weaknesses.clone());
        evaluation.warnings.extend_from_slice(&self.run.frozen()?.warnings);
        evaluation.warnings.extend(state.baselines.iter().flat_map(|found| found.warnings.clone()));
        let mut kernel = OneKernel {
            evaluation,
            diagnosis: state.diagnosis(candidate, None),
            machine: state.machine().context("the run has no device")?.clone(),
            torch: state.baselines.as_ref().and_then(|found| found.torch.clone()),
            vendor_name: words::vendor_name(state),
            lead: None,
        };
        self.time_with_torch(&mut kernel).await?;
        Ok(kernel)
    }

    /// Sets a correct kernel against a PyTorch baseline afresh, since their own times were taken apart.
    async fn time_with_torch(&mut self, kernel: &mut OneKernel) -> Result<()> {
        let code = self.run.state().vendor().filter(Implementation::is_torch);
        let Some((torch, code)) = kernel.torch.as_mut().zip(code) else { return Ok(()) };
        let mut forms = vec![code.in_form(false)];
        forms.extend((!torch.compiled_ms.is_empty()).then(|| code.in_form(true)));
        let Some(Comparison(standings)) = self.compare_with(&forms, &mut kernel.evaluation).await? else {
            return Ok(());
        };
        let (ours, theirs) = standings.split_first().context("the measurement is incomplete")?;
        let (form, faster) = (forms.iter().zip(theirs).min_by(|a, b| a.1.score.total_cmp(&b.1.score)))
            .context("the measurement is incomplete")?;
        torch.adopt(theirs);
        (kernel.vendor_name, kernel.lead) = (words::entrant_name(Some(form)), Some(faster.lead));
        for case in &mut kernel.evaluation.cases {
            case.speedup_vs_vendor =
                Some(faster.case_scores[case.case_index] / ours.case_scores[case.case_index]);
        }
        Ok(())
    }

    /// The kernel's lead in a paired measurement, if it is correct.
    pub(crate) async fn lead_over_reference(&mut self, evaluation: &mut Evaluation) -> Result<Option<Ratio>> {
        let Some(reference) = self.timed_reference()? else { return Ok(None) };
        let compared = self.compare_with(&[reference], evaluation).await?;
        Ok(compared.and_then(|comparison| Some(comparison.0.get(1)?.lead)))
    }

    /// `None` unless the kernel is correct. What goes wrong in the measurement goes into `evaluation`.
    async fn compare_with(
        &mut self,
        rivals: &[Implementation],
        evaluation: &mut Evaluation,
    ) -> Result<Option<Comparison>> {
        let Some(best) = self.run.state().best().filter(|_| evaluation.score().is_some()) else {
            return Ok(None);
        };
        let mut entrants = vec![Entrant::scored_as(&self.run.source(best)?, best.cases())];
        entrants.extend(rivals.iter().cloned().map(Entrant::from));
        Ok(match self.worker().await?.compare(entrants).await? {
            Ok((comparison, mut warnings)) => {
                warnings.retain(|warning| !evaluation.warnings.contains(warning));
                evaluation.warnings.extend(warnings);
                Some(comparison)
            }
            Err(failure) => {
                evaluation.fail(failure);
                None
            }
        })
    }
}
