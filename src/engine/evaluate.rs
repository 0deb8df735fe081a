//! Evaluates a run's candidates, and decides which is the best.

use anyhow::{Context, Result, anyhow};
use kopt_harness::check::Implementation;
use kopt_harness::evaluate::{Evaluated, Evaluator, Holder};
use kopt_harness::measure::{Entrant, Ratio};
use kopt_harness::spec::Verdict;
use kopt_harness::support::blob;
use kopt_harness::tune::Sweep;
use kopt_harness::worker::Worker;
use tracing::Instrument;

use super::Engine;
use crate::journal::{CandidateResult, Conclusion, Event, Proposal};

impl Engine {
    pub(super) fn tune_seconds(&self, proposal: &Proposal) -> f64 {
        if proposal.untuned { 0.0 } else { self.lease.settings.tune_seconds }
    }

    /// What a candidate's error is set beside: the baseline, or else the initial kernel, unless it is that kernel
    /// itself. Where neither serves, the probes fall back on the reference, and never on a kernel of the search.
    pub(super) fn plain(&self, candidate: usize) -> Result<Vec<Implementation>> {
        let frozen = self.run.frozen()?;
        let initial = self.unjudged_initial.as_ref().unwrap_or(&frozen.initial);
        let own = &self.run.state().candidates[candidate].proposal.source;
        let is_another = !initial.is_empty() && blob::hash(initial.as_bytes()) != *own;
        let initial = is_another.then(|| Implementation::Candidate(initial.clone()));
        Ok(frozen.vendor.iter().cloned().chain(initial).collect())
    }

    /// With the run's workload open on it.
    pub(super) async fn worker(&mut self) -> Result<&mut Worker> {
        let frozen = self.run.frozen()?;
        self.lease.open(&frozen.problem, &frozen.reference, &self.run.blobs).await?;
        let worker = self.lease.worker().await?;
        worker.use_baselines(self.run.state().baselines.clone());
        Ok(worker)
    }

    pub(super) async fn measure_baselines(&mut self) -> Result<Event> {
        let vendor = self.run.frozen()?.vendor.clone();
        let measuring = self.worker().await?.measure_baselines(vendor.as_ref());
        let measured = measuring.instrument(tracing::info_span!("baselines")).await?;
        Ok(Event::Baselines(Box::new(measured.context("the emulator has no times")?)))
    }

    pub(super) async fn evaluate(&mut self, candidate: usize) -> Result<Event> {
        let span =
            tracing::info_span!("evaluation", candidate = %self.run.state().candidates[candidate].label());
        let result = self.judge(candidate).instrument(span).await?;
        self.check_winner_holds(candidate, &result)?;
        Ok(Event::Evaluated { candidate, result: Box::new(result) })
    }

    async fn judge(&mut self, candidate: usize) -> Result<CandidateResult> {
        let (run, state) = (&self.run, self.run.state());
        let entry = &state.candidates[candidate];
        // One failure is proof. A race, or an input that one seed drew, may not show again.
        if let Some(failed) = entry.result.clone().filter(|_| entry.refuted.is_some()) {
            let device = self.lease.machine().await?.device.id;
            return Ok(CandidateResult { device, challenge: None, promoted: false, ..failed });
        }
        let is_winner = state.timed_winner().is_some() && state.is_best(entry);
        // A requeued job often lands on another card of the same model.
        let is_alike = state.result_on_like_card(candidate).is_some();
        let kept = entry.result.clone().filter(|_| is_alike || is_winner);
        let (source, seconds) = match kept {
            Some(_) => (run.source(entry)?, 0.0),
            None => (run.blobs.text(&entry.proposal.source)?, self.tune_seconds(&entry.proposal)),
        };
        let best = state.best().filter(|best| best.proposal.candidate != candidate);
        let held =
            best.map(|best| run.source(best)).transpose()?.zip(best.and_then(|best| state.score(best)));
        let cases = best.map(|best| best.cases().to_vec()).unwrap_or_default();
        let holder = held.as_ref().map(|(source, score)| Holder { source, score: *score, cases: &cases });

        let ahead = self.evaluate_ahead(candidate).await?;
        self.lease.plain = self.plain(candidate)?;
        let worker = self.worker().await?;
        let evaluated = match (&kept, ahead) {
            (Some(earlier), _) if is_alike => {
                worker.evaluate_again(&source, holder, &earlier.evaluation).await?
            }
            (None, Some(failed)) if failed.evaluation.verdict != Verdict::Correct => failed,
            (None, Some(found)) => Evaluated {
                sweep: found.sweep,
                ..worker.evaluate_again(&found.source, holder, &found.evaluation).await?
            },
            _ => worker.evaluate(&source, holder, seconds).await?,
        };
        self.judgement(candidate, evaluated, kept).await
    }

    /// Tunes the winner for the current card. There is an event only if the new picks beat the old.
    pub(super) async fn retune(&mut self, candidate: usize) -> Result<Option<Event>> {
        let entry = &self.run.state().candidates[candidate];
        let (source, seconds) = (self.run.source(entry)?, self.tune_seconds(&entry.proposal));
        let Some(score) = self.run.state().score(entry).filter(|_| seconds > 0.0) else { return Ok(None) };
        let (proposed, cases) = (self.run.blobs.text(&entry.proposal.source)?, entry.cases().to_vec());
        let holder = Holder { source: &source, score, cases: &cases };
        self.lease.plain = self.plain(candidate)?;
        let evaluated = self.worker().await?.evaluate(&proposed, Some(holder), seconds).await?;
        if !evaluated.promoted {
            return Ok(None);
        }
        Ok(Some(Event::Evaluated {
            candidate,
            result: Box::new(self.judgement(candidate, evaluated, None).await?),
        }))
    }

    /// `kept` is an earlier judgement of the same source, whose sweep and counters still hold.
    async fn judgement(
        &mut self,
        candidate: usize,
        evaluated: Evaluated,
        kept: Option<CandidateResult>,
    ) -> Result<CandidateResult> {
        let (run, Evaluated { source, mut evaluation, sweep, challenge, promoted }) = (&self.run, evaluated);
        let (profile, findings, table) =
            kept.map(|kept| (kept.profile, kept.findings, kept.sweep)).unwrap_or_default();
        let report = if profile.is_none() {
            self.lease.profile(&source, &mut evaluation, &run.blobs).await?
        } else {
            None
        };
        let proposed = &run.state().candidates[candidate].proposal.source;
        Ok(CandidateResult {
            device: self.lease.machine().await?.device.id,
            profile: report.map(|report| run.store(&report.csv())).transpose()?.or(profile),
            evaluation,
            challenge,
            promoted,
            tuned: Some(run.blobs.put_from(source.as_bytes())?).filter(|hash| hash != proposed),
            findings: sweep.as_ref().map(Sweep::findings).or(findings),
            sweep: sweep.map(|sweep| run.store(&sweep.csv())).transpose()?.or(table),
        })
    }

    /// Absent for PyTorch code that has no time.
    pub(super) fn timed_reference(&self) -> Result<Option<Implementation>> {
        let has_torch = self.run.state().baselines.as_ref().is_some_and(|found| found.torch.is_some());
        Ok(Some(Implementation::reference(&self.run.frozen()?.reference))
            .filter(|implementation| has_torch || !implementation.is_torch()))
    }

    /// Measures the best kernel afresh against the reference, the initial kernel and the vendor's.
    pub(super) async fn conclude(&mut self) -> Result<Event> {
        let (run, state) = (&self.run, self.run.state());
        let (best, baseline) = state.best().zip(state.baseline()).context("no candidate is correct")?;
        let (best_candidate, baseline_candidate) = (best.proposal.candidate, baseline.proposal.candidate);
        let (best_cases, baseline_cases) = (best.cases().to_vec(), baseline.cases().to_vec());
        // The emulator's cost is traced on zeros, which can leave a reference nothing to do.
        let has_cost = !(state.emulated() && run.frozen()?.problem.work_follows_data());
        let reference = self.timed_reference()?.filter(|_| has_cost);
        let (best, vendor) = (run.source(best)?, state.vendor());
        let tuned = run.source(baseline)?;
        let given =
            if baseline.is_initial() { run.blobs.text(&baseline.proposal.source)? } else { tuned.clone() };
        let worker = self.worker().await?;
        // Tuning is part of the gain, so the initial kernel runs as it was given, unless only tuning made it work.
        let works = given == tuned || worker.check(&given).await?.0.verdict == Verdict::Correct;
        let baseline = Some(if works { given } else { tuned })
            .filter(|source| *source != best)
            .map(|source| Entrant::scored_as(&source, &baseline_cases));

        let entrants = [
            Some(Entrant::scored_as(&best, &best_cases)),
            reference.clone().map(Entrant::from),
            baseline.clone(),
            vendor.map(Entrant::from),
        ];
        let compared = worker.compare(entrants.into_iter().flatten().collect()).await?;
        let (comparison, warnings) = compared
            .map_err(|failure| anyhow!("the final measurement failed: {}", failure.rejection.reason))?;
        let mut standings = comparison.0.into_iter();
        let mut best = standings.next().context("the final measurement is incomplete")?;
        let reference = reference.and_then(|_| standings.next());
        best.lead = Ratio { speedup: 1.0, interval: best.lead.interval.map(|_| [1.0; 2]) };
        let baseline = baseline.and_then(|_| standings.next()).unwrap_or_else(|| best.clone());
        let (device, vendor) = (worker.machine().device.id.clone(), standings.next());
        Ok(Event::Concluded(Box::new(Conclusion {
            device,
            best_candidate,
            baseline_candidate,
            best,
            baseline,
            vendor,
            reference,
            warnings,
        })))
    }
}
