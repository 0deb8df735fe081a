//! Evaluates a run's candidates, and decides which is the best.

use anyhow::{Context, Result, anyhow};
use kopt_harness::check::Implementation;
use kopt_harness::measure::Ratio;
use kopt_harness::spec::Verdict;
use kopt_harness::tune::Sweep;
use kopt_harness::worker::{Contest, Holder, Worker};

use crate::journal::{Candidate, Conclusion, Event, Judgement, Proposal, Run};
use crate::pool::WorkerLease;

impl Run {
    pub(super) fn tune_seconds(&self, proposal: &Proposal) -> f64 {
        if proposal.untuned { 0.0 } else { self.state().settings.tune_seconds }
    }

    fn bench<'a>(&self, lab: &'a mut WorkerLease) -> Result<&'a mut Worker> {
        let frozen = self.frozen()?;
        lab.open(&frozen.problem, &frozen.reference, &self.blobs)?;
        let worker = lab.worker()?;
        worker.use_baselines(self.state().baselines.clone());
        Ok(worker)
    }

    pub(crate) fn gauge(&self, lab: &mut WorkerLease) -> Result<Event> {
        let measured = self.bench(lab)?.measure_baselines(self.frozen()?.vendor.as_ref())?;
        Ok(Event::Gauged(Box::new(measured.context("the emulator has no times")?)))
    }

    pub(crate) fn evaluate(&self, lab: &mut WorkerLease, candidate: usize) -> Result<Event> {
        // A requeued job often lands on another card of the same model.
        let (entry, alike) = (&self.state().candidates[candidate], self.state().judged_alike(candidate));
        let is_winner = self.state().timed_winner().is_some() && self.state().is_best(entry);
        let kept = alike.or(entry.result.as_ref().filter(|_| is_winner));
        let best = self.state().best().filter(|best| best.proposal.candidate != candidate);
        let held = best
            .map(|best| self.source(best))
            .transpose()?
            .zip(best.and_then(|best| self.state().score(best)));
        let holder = held.as_ref().map(|(source, score)| Holder { source, score: *score });
        let scouted = self.scout(lab, candidate)?;
        let worker = self.bench(lab)?;
        let contest = match (alike, scouted) {
            (Some(earlier), _) => worker.rematch(&self.source(entry)?, holder, &earlier.evaluation)?,
            (None, _) if is_winner => worker.contest(&self.source(entry)?, None, 0.0)?,
            (None, Some(failed)) if failed.evaluation.verdict != Verdict::Correct => failed,
            (None, Some(found)) => {
                Contest { sweep: found.sweep, ..worker.rematch(&found.source, holder, &found.evaluation)? }
            }
            (None, None) => worker.contest(
                &self.blobs.text(&entry.proposal.source)?,
                holder,
                self.tune_seconds(&entry.proposal),
            )?,
        };
        let result = self.judgement(lab, entry, contest, kept)?;
        self.check_winner_holds(candidate, &result)?;
        Ok(Event::Evaluated { candidate, result: Box::new(result) })
    }

    /// Tunes the winner for the current card. There is an event only if the new picks beat the old.
    pub(super) fn retune(&self, lab: &mut WorkerLease, candidate: usize) -> Result<Option<Event>> {
        let entry = &self.state().candidates[candidate];
        let (source, seconds) =
            (self.source(entry)?, if entry.proposal.untuned { 0.0 } else { lab.settings.tune_seconds });
        let Some(score) = self.state().score(entry).filter(|_| seconds > 0.0) else { return Ok(None) };
        let (proposed, holder) =
            (self.blobs.text(&entry.proposal.source)?, Holder { source: &source, score });
        let contest =
            Some(self.bench(lab)?.contest(&proposed, Some(holder), seconds)?).filter(|found| found.promoted);
        let result = contest.map(|contest| self.judgement(lab, entry, contest, None)).transpose()?;
        Ok(result.map(|result| Event::Evaluated { candidate, result: Box::new(result) }))
    }

    /// `kept` is an earlier judgement of the same source, whose sweep and counters still hold.
    fn judgement(
        &self,
        lab: &mut WorkerLease,
        entry: &Candidate,
        contest: Contest,
        kept: Option<&Judgement>,
    ) -> Result<Judgement> {
        let Contest { source, mut evaluation, sweep, challenge, promoted } = contest;
        let profile = match kept.and_then(|earlier| earlier.profile.clone()) {
            None => lab
                .profile(&source, &mut evaluation, &self.blobs)?
                .map(|report| self.store(&report.csv()))
                .transpose()?,
            kept => kept,
        };
        Ok(Judgement {
            device: lab.machine()?.device.id,
            profile,
            evaluation,
            challenge,
            promoted,
            tuned: Some(self.blobs.put_from(source.as_bytes())?)
                .filter(|hash| *hash != entry.proposal.source),
            findings: sweep.as_ref().map(Sweep::findings).or_else(|| kept?.findings.clone()),
            sweep: sweep.map(|sweep| self.store(&sweep.csv())).transpose()?.or_else(|| kept?.sweep.clone()),
        })
    }

    /// Measures the best kernel afresh against the reference, the initial kernel and the vendor's.
    pub(crate) fn conclude(&self, lab: &mut WorkerLease) -> Result<Event> {
        let (best, baseline) =
            self.state().best().zip(self.state().baseline()).context("no candidate is correct")?;
        let (best_candidate, baseline_candidate) = (best.proposal.candidate, baseline.proposal.candidate);
        let (frozen, best, worker) = (self.frozen()?, self.source(best)?, self.bench(lab)?);
        // Tuning is part of the gain, so the baseline runs as it was given, unless only tuning made it work.
        let (given, tuned) = (self.blobs.text(&baseline.proposal.source)?, self.source(baseline)?);
        let baseline =
            if given == tuned || worker.check(&given)?.verdict == Verdict::Correct { given } else { tuned };
        let baseline = (baseline != best).then_some(Implementation::Candidate(baseline));
        let has_torch = self.state().baselines.as_ref().is_some_and(|found| found.torch.is_some());
        let reference = Some(Implementation::reference(&frozen.reference))
            .filter(|entrant| has_torch || !entrant.is_torch());
        let vendor = self.state().vendor();

        let entrants = [Some(Implementation::Candidate(best)), reference.clone(), baseline.clone(), vendor];
        let compared = worker.compare(entrants.into_iter().flatten().collect())?;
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
