//! The one sequence: takes a candidate through tuning and every check that it earns, up to a match with the holder.

use anyhow::Result;

use super::{CaseResult, Evaluation};
use crate::lang::TRITON;
use crate::measure::{Comparison, Entrant, Ratio};
use crate::spec::{Failure, Task, Verdict, is_triton};
use crate::tune::Sweep;

/// How often a picked configuration may fail the full checks before the file is tried untuned.
const REPICKS: usize = 3;
const SUSPECT: &str = "a time is under half of what the card needs for the workload's bytes or `flops`, yet the kernel passed the \
                       hidden probes; check that the operation really needs all of its inputs, and that `flops` is right";

/// The best kernel so far, with its score on this device.
#[derive(Debug, Clone, Copy)]
pub struct Holder<'a> {
    pub source: &'a str,
    pub score: f64,
    /// Of its evaluation.
    pub cases: &'a [CaseResult],
}

pub struct Evaluated {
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

/// The steps, which whatever holds a device provides. Their order is decided here alone.
#[expect(async_fn_in_trait, reason = "callers name the type, so they see that its futures are Send")]
pub trait Evaluator {
    fn task(&self) -> Result<&Task>;

    /// `None` where there is nothing to measure: on the emulator, or for an invalid plan.
    async fn tune(&mut self, source: &str, seconds: f64) -> Result<Option<Sweep>>;

    /// Compiles the kernel, and checks and times it on the listed cases.
    async fn check(&mut self, source: &str) -> Result<(Evaluation, Option<Failure>)>;

    /// Adds the hidden probes to the evaluation of a kernel that is correct so far.
    async fn probe(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<Option<Failure>>;

    /// Where a correct kernel is clearly slower on other ordinary data, makes that time its score.
    async fn time_on_other_data(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<()>;

    /// A fresh, interleaved measurement of the first against the others, with any warnings.
    async fn compare(&mut self, entrants: Vec<Entrant>)
    -> Result<Result<(Comparison, Vec<String>), Failure>>;

    async fn evaluate(
        &mut self,
        original: &str,
        holder: Option<Holder<'_>>,
        tune_seconds: f64,
    ) -> Result<Evaluated> {
        let mut sweep = self.tune(original, tune_seconds).await?;
        let (source, evaluation) = qualify(self, original, sweep.as_mut(), holder).await?;
        Ok(Evaluated { sweep, ..challenge(self, source, evaluation, holder).await? })
    }

    /// For a kernel that another card of this model has evaluated. Its picks and probes hold here too.
    async fn evaluate_again(
        &mut self,
        source: &str,
        holder: Option<Holder<'_>>,
        earlier: &Evaluation,
    ) -> Result<Evaluated> {
        let Some(probed) = earlier.probes() else { return self.evaluate(source, holder, 0.0).await };
        let (mut evaluation, _) = self.check(source).await?;
        if evaluation.score().is_some() {
            evaluation.add_probes(probed);
            evaluation.adopt_counts(earlier);
            evaluation.probe_seconds = earlier.probe_seconds;
        }
        challenge(self, source.into(), evaluation, holder).await
    }
}

async fn challenge(
    evaluator: &mut (impl Evaluator + ?Sized),
    source: String,
    mut evaluation: Evaluation,
    holder: Option<Holder<'_>>,
) -> Result<Evaluated> {
    evaluation.warnings.extend(evaluation.suspect().then(|| SUSPECT.into()));
    if evaluation.geometric_mean_ms.is_some()
        && holder.is_none_or(|holder| holder.is_threatened_by(&evaluation))
    {
        match evaluator.task()?.problem.fixed_values {
            true => evaluation.note_on_timing("on no other data, since the workload's values are fixed"),
            false => evaluator.time_on_other_data(&source, &mut evaluation).await?,
        }
    }
    let (mut challenge, mut promoted) = (None, holder.is_none() && evaluation.verdict == Verdict::Correct);
    if let Some(holder) = holder.filter(|holder| holder.is_threatened_by(&evaluation)) {
        let entrants = vec![
            Entrant::scored_as(&source, &evaluation.cases),
            Entrant::scored_as(holder.source, holder.cases),
        ];
        match evaluator.compare(entrants).await? {
            Ok((comparison, warnings)) => {
                challenge = comparison.0.get(1).map(|standing| standing.lead);
                promoted = challenge.is_some_and(|ratio| ratio.wins());
                evaluation.warnings.extend(warnings);
            }
            Err(failure) => evaluation.fail(failure),
        }
    }
    Ok(Evaluated { source, evaluation, sweep: None, challenge, promoted })
}

/// Checks the file with its picks. A pick that fails gives way to the next fastest configuration.
async fn qualify(
    evaluator: &mut (impl Evaluator + ?Sized),
    original: &str,
    mut sweep: Option<&mut Sweep>,
    holder: Option<Holder<'_>>,
) -> Result<(String, Evaluation)> {
    let task = evaluator.task()?.clone();
    // Running it again would only repeat a hang. A compile error is quick, and its lines are then the author's.
    if let Some(failure) = sweep
        .as_ref()
        .and_then(|sweep| sweep.failure())
        .filter(|failure| failure.rejection.verdict == Verdict::Timeout)
    {
        let mut evaluation = Evaluation::new(&task.problem, task.seed, false, Err(failure.clone()));
        evaluation.compiler = is_triton(original).then(|| TRITON.name.into());
        return Ok((original.into(), evaluation));
    }
    let mut repicks = 0;
    loop {
        let picking = sweep.as_deref_mut().filter(|sweep| repicks < REPICKS && sweep.failure().is_none());
        let source =
            picking.as_ref().map_or(original.into(), |sweep| sweep.picked_source(original, &task.problem));
        let (mut evaluation, mut failure) = evaluator.check(&source).await?;
        let may_win = holder.is_none_or(|holder| holder.is_threatened_by(&evaluation));
        if evaluation.score().is_some() && (may_win || evaluation.suspect()) {
            failure = evaluator.probe(&source, &mut evaluation).await?;
        }
        match (failure, picking) {
            (Some(failure), Some(sweep)) if source != original => {
                repicks = if sweep.disqualify(&failure) { repicks + 1 } else { REPICKS }
            }
            _ => return Ok((source, evaluation)),
        }
    }
}
