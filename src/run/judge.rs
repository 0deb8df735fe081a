//! Evaluates a run's candidates, and decides which is the best.

use anyhow::{Context, Result, anyhow};
use kopt_harness::measure::Ratio;
use kopt_harness::verdict::Verdict;
use kopt_harness::worker::Worker;

use super::{Candidate, Conclusion, Event, Judgement, Lab, Run, State};

/// After a move to another device, the leading candidates are measured again, up to this many.
const REMEASURED: usize = 20;

impl State {
    /// The next candidate that needs evaluating on the current device.
    pub(crate) fn unevaluated(&self) -> Option<usize> {
        let elsewhere = |candidate: &&Candidate| {
            let result = candidate.result.as_ref();
            result.is_some_and(|result| {
                !self.is_current(&result.device)
                    && matches!(result.evaluation.verdict, Verdict::Correct | Verdict::Unsupported)
            })
        };
        let first_correct =
            self.candidates.iter().find(|candidate| candidate.verdict() == Some(Verdict::Correct));
        let old_score = |candidate: &&Candidate| {
            candidate.evaluation().and_then(|evaluation| evaluation.score()).unwrap_or(f64::MAX)
        };
        let room = self.candidates.iter().filter_map(|candidate| self.score(candidate)).count() < REMEASURED;
        let leader = self
            .candidates
            .iter()
            .filter(elsewhere)
            .min_by(|a, b| old_score(a).total_cmp(&old_score(b)))
            .filter(|_| room);
        // The holder goes first, so that the others have something to challenge.
        let stale = [self.best(), first_correct].into_iter().flatten().find(elsewhere).or(leader);
        stale
            .or_else(|| self.candidates.iter().find(|candidate| candidate.result.is_none()))
            .map(|candidate| candidate.proposal.candidate)
    }
}

impl Run {
    /// Starts the worker, and notes its device if that is new to the run.
    pub(crate) fn attach(&mut self, lab: &mut Lab) -> Result<()> {
        let machine = lab.machine()?;
        if !self.state.is_current(&machine.device.id) {
            self.record(&Event::Device(Box::new(machine)))?;
        }
        Ok(())
    }

    fn bench<'a>(&self, lab: &'a mut Lab) -> Result<&'a mut Worker> {
        let frozen = self.frozen()?;
        lab.open(&frozen.problem, &frozen.reference, &self.blobs)?;
        lab.worker()
    }

    /// Every candidate gets checks 1 to 3. One that may be the best is probed, and then meets the holder.
    pub(crate) fn evaluate(&self, lab: &mut Lab, candidate: usize) -> Result<Event> {
        let source = self.source(&self.state.candidates[candidate])?;
        let worker = self.bench(lab)?;
        let holder = self.state.best().filter(|best| best.proposal.candidate != candidate);
        let holder = holder.and_then(|best| Some((best, self.state.score(best)?)));

        let mut evaluation = worker.check(&source)?;
        let contends = |score: f64| match holder {
            Some((_, held)) if evaluation.emulated => Ratio { speedup: held / score, interval: None }.wins(),
            Some((_, held)) => score < held,
            None => true,
        };
        let (mut challenge, mut promoted) = (None, false);
        if evaluation.score().is_some_and(contends) {
            worker.probe(&source, &mut evaluation)?;
            match holder {
                _ if evaluation.verdict != Verdict::Correct => {}
                None => promoted = true,
                Some((best, _)) => match worker.compare(&[&source, &self.source(best)?])? {
                    Ok((comparison, warnings)) => {
                        challenge = comparison.0.get(1).map(|standing| standing.lead);
                        promoted = challenge.is_some_and(|ratio| ratio.wins());
                        evaluation.warnings.extend(warnings);
                    }
                    Err(failure) => evaluation.fail(failure),
                },
            }
        }
        let result =
            Judgement { device: worker.machine().device.id.clone(), evaluation, challenge, promoted };
        Ok(Event::Evaluated { candidate, result: Box::new(result) })
    }

    /// Measures the best kernel afresh against the baseline and the reference.
    pub(crate) fn conclude(&self, lab: &mut Lab) -> Result<Event> {
        let (best, baseline) =
            self.state.best().zip(self.state.baseline()).context("no candidate is correct")?;
        let (best_candidate, baseline_candidate) = (best.proposal.candidate, baseline.proposal.candidate);
        let mut sources = vec![self.source(best)?, self.frozen()?.reference.clone()];
        if baseline_candidate != best_candidate {
            sources.push(self.source(baseline)?);
        }
        let worker = self.bench(lab)?;
        let compared = worker.compare(&sources.iter().map(String::as_str).collect::<Vec<_>>())?;
        let (comparison, warnings) = compared
            .map_err(|failure| anyhow!("the final measurement failed: {}", failure.rejection.reason))?;
        let mut standings = comparison.0.into_iter();
        let (mut best, reference) =
            standings.next().zip(standings.next()).context("the final measurement is incomplete")?;
        best.lead = Ratio { speedup: 1.0, interval: best.lead.interval.map(|_| [1.0; 2]) };
        let baseline = standings.next().unwrap_or_else(|| best.clone());
        let device = worker.machine().device.id.clone();
        Ok(Event::Concluded(Box::new(Conclusion {
            device,
            best_candidate,
            baseline_candidate,
            best,
            baseline,
            reference,
            warnings,
        })))
    }
}
