//! Takes one candidate through tuning and every check that it earns, up to a match with the holder.

use anyhow::Result;

use super::{SUSPECT, Worker};
use crate::check::Implementation;
use crate::evaluate::Evaluation;
use crate::measure::Ratio;
use crate::spec::Verdict;
use crate::tune::Sweep;

/// How often a picked configuration may fail the full checks before the file is tried untuned.
const REPICKS: usize = 3;

/// The best kernel so far, with its score on this device.
#[derive(Debug, Clone, Copy)]
pub struct Holder<'a> {
    pub source: &'a str,
    pub score: f64,
}

pub struct Contest {
    /// As it was evaluated: with the tuner's picks, if there are any.
    pub source: String,
    pub evaluation: Evaluation,
    pub sweep: Option<Sweep>,
    /// Against the holder, if it came to that.
    pub challenge: Option<Ratio>,
    pub promoted: bool,
}

impl Holder<'_> {
    /// Whether a candidate's own time makes it worth probing and a paired comparison.
    pub fn is_threatened_by(&self, evaluation: &Evaluation) -> bool {
        let threatens = |score: f64| match evaluation.emulated {
            true => Ratio { speedup: self.score / score, interval: None }.wins(),
            false => score < self.score,
        };
        evaluation.score().is_some_and(threatens)
    }
}

impl Worker {
    pub fn contest(&mut self, original: &str, holder: Option<Holder>, tune_seconds: f64) -> Result<Contest> {
        let mut sweep = self.tune(original, tune_seconds)?;
        let (source, evaluation) = self.qualify(original, sweep.as_mut(), holder)?;
        Ok(Contest { sweep, ..self.challenge(source, evaluation, holder)? })
    }

    /// For a kernel that another card of this model has evaluated. Its picks and probes hold here too.
    pub fn rematch(&mut self, source: &str, holder: Option<Holder>, earlier: &Evaluation) -> Result<Contest> {
        let Some(probed) = earlier.probes() else { return self.contest(source, holder, 0.0) };
        let mut evaluation = self.check(source)?;
        if evaluation.score().is_some() {
            evaluation.add_probes(probed);
            evaluation.adopt_counts(earlier);
            evaluation.warnings.extend(evaluation.suspect().then(|| SUSPECT.into()));
            evaluation.probe_seconds = earlier.probe_seconds;
        }
        self.challenge(source.into(), evaluation, holder)
    }

    fn challenge(
        &mut self,
        source: String,
        mut evaluation: Evaluation,
        holder: Option<Holder>,
    ) -> Result<Contest> {
        let (mut challenge, mut promoted) =
            (None, holder.is_none() && evaluation.verdict == Verdict::Correct);
        if let Some(holder) = holder.filter(|holder| holder.is_threatened_by(&evaluation)) {
            match self.compare(
                [source.as_str(), holder.source]
                    .map(|source| Implementation::Candidate(source.into()))
                    .into(),
            )? {
                Ok((comparison, warnings)) => {
                    challenge = comparison.0.get(1).map(|standing| standing.lead);
                    promoted = challenge.is_some_and(|ratio| ratio.wins());
                    evaluation.warnings.extend(warnings);
                }
                Err(failure) => evaluation.fail(failure),
            }
        }
        Ok(Contest { source, evaluation, sweep: None, challenge, promoted })
    }

    /// Checks the file with its picks. A pick that fails gives way to the next fastest configuration.
    fn qualify(
        &mut self,
        original: &str,
        mut sweep: Option<&mut Sweep>,
        holder: Option<Holder>,
    ) -> Result<(String, Evaluation)> {
        let task = self.open_task()?.clone();
        // Running it again would only repeat a hang. A compile error is quick, and its lines are then the author's.
        if let Some(failure) = sweep
            .as_ref()
            .and_then(|sweep| sweep.failure())
            .filter(|failure| failure.rejection.verdict == Verdict::Timeout)
        {
            return Ok((
                original.into(),
                Evaluation::new(&task.problem, task.seed, false, Err(failure.clone())),
            ));
        }
        let mut repicks = 0;
        loop {
            let picking = sweep.as_deref_mut().filter(|sweep| repicks < REPICKS && sweep.failure().is_none());
            let source = picking
                .as_ref()
                .map_or(original.into(), |sweep| sweep.picked_source(original, &task.problem));
            let (mut evaluation, mut failure) = self.check_with_failure(&source)?;
            if evaluation.suspect() || holder.is_none_or(|holder| holder.is_threatened_by(&evaluation)) {
                failure = self.probe(&source, &mut evaluation)?.or(failure);
            }
            match (failure, picking) {
                (Some(failure), Some(sweep)) if source != original => {
                    repicks = if sweep.disqualify(&failure) { repicks + 1 } else { REPICKS }
                }
                _ => return Ok((source, evaluation)),
            }
        }
    }
}
