//! Turns each case's winner into `pick` lines that also cover the shapes in between.

use super::{Sweep, builtin};
use crate::spec::{Plan, Problem, Scalars, Tuned};

/// A smaller gain is not worth another configuration to compile, probe and ship.
const WORTHWHILE: f64 = 1.01;

/// How far under its true time a configuration's quick time can be.
const QUICK_NOISE: f64 = 0.9;

impl Sweep {
    /// The distinct trials that passed a case, fastest first. The race decides among those that ran in it.
    pub(super) fn ranking(&self, case: usize) -> Vec<(usize, f64)> {
        let distinct = self.trials.iter().enumerate().filter(|(_, trial)| !trial.duplicate);
        let mut ranking: Vec<(usize, f64)> = distinct
            .filter_map(|(index, trial)| Some((index, trial.raced[case].or(trial.millis[case])?)))
            .collect();
        // A quick time that is near the race's best is luck. One far ahead is real: the faster ones were disqualified.
        let best_raced =
            self.trials.iter().filter_map(|trial| trial.raced[case]).min_by(f64::total_cmp).unwrap_or(0.0);
        ranking
            .iter_mut()
            .filter(|(index, millis)| {
                self.trials[*index].raced[case].is_none() && *millis > QUICK_NOISE * best_raced
            })
            .for_each(|(_, millis)| *millis = millis.max(best_raced * WORTHWHILE.powi(2)));
        ranking.sort_by(|a, b| a.1.total_cmp(&b.1).then(self.changes(a.0).cmp(&self.changes(b.0))));
        ranking
    }

    /// How many of a trial's values are not the first listed.
    fn changes(&self, trial: usize) -> usize {
        self.trials[trial]
            .values
            .iter()
            .zip(self.parameters.values())
            .filter(|(value, listed)| **value != listed[0])
            .count()
    }

    /// For each case: its default, else an earlier case's winner, unless the fastest is clearly faster.
    pub(super) fn winners(&self) -> Vec<Option<usize>> {
        let mut winners: Vec<Option<usize>> = Vec::new();
        for (case, default) in self.defaults.iter().enumerate() {
            let ranking = self.ranking(case);
            let good_enough = |trial: &usize| {
                ranking.iter().any(|(index, millis)| index == trial && *millis < WORTHWHILE * ranking[0].1)
            };
            let preferred = default.iter().chain(winners.iter().flatten()).copied().find(good_enough);
            // Of those that tie, the one nearest the defaults is the easiest to read, and the least likely to be luck.

            winners.push(
                preferred.or(ranking
                    .iter()
                    .map(|(trial, _)| *trial)
                    .filter(good_enough)
                    .min_by_key(|trial| self.changes(*trial))),
            );
        }
        winners
    }

    /// `original` with the winners picked, or as it is if the defaults won.
    pub(crate) fn picked_source(&self, original: &str, problem: &Problem) -> String {
        let winners = self.winners();
        if winners == self.defaults {
            return original.into();
        }
        let won = |(case, winner): (&usize, Option<usize>)| {
            Some((&problem.cases[*case].scalars, self.tuned(&self.trials[winner?])))
        };
        let mut chosen: Vec<(&Scalars, Tuned)> = self.cases.iter().zip(winners).filter_map(won).collect();
        let mut source = self.source.clone();
        if self.knobs {
            let turned: Vec<&String> = self
                .parameters
                .iter()
                .filter(|(name, values)| chosen.iter().any(|(_, tuned)| tuned[*name] != values[0]))
                .map(|(name, _)| name)
                .collect();
            source = builtin::add(original, |name| turned.iter().any(|turned| *turned == name));
            chosen.iter_mut().for_each(|(_, tuned)| tuned.retain(|name, _| turned.contains(&name)));
        }
        let sizes: Vec<&str> = problem
            .signature
            .scalars()
            .filter(|scalar| !scalar.dtype.is_float())
            .map(|scalar| scalar.name.as_str())
            .collect();
        let mut picks = Vec::new();
        divide(chosen, &sizes, Vec::new(), &mut picks);
        Plan::with_picks(&source, &picks)
    }
}

/// Splits the cases where their winners differ, at the widest gap in any size. The first matching pick is
/// used, so the upper side of a split needs no test of its own, and the last pick has none at all.
fn divide(
    cases: Vec<(&Scalars, Tuned)>,
    sizes: &[&str],
    tests: Vec<String>,
    picks: &mut Vec<(Tuned, Option<String>)>,
) {
    let Some((_, first)) = cases.first() else { return };
    let value = |scalars: &Scalars, name: &str| scalars.get(name).map_or(0, |value| value.as_f64() as i64);
    let mut gaps = Vec::new();
    for ((a, ours), (b, theirs)) in cases.iter().flat_map(|a| cases.iter().map(move |b| (a, b))) {
        for name in sizes.iter().filter(|name| ours != theirs && value(a, name) < value(b, name)) {
            let (low, high) = (value(a, name), value(b, name));
            if cases.iter().all(|(other, _)| value(other, name) <= low || value(other, name) >= high) {
                let middle = if low > 0 { (low as f64 * high as f64).sqrt() as i64 } else { low };
                gaps.push((high.max(1) as f64 / low.max(1) as f64, *name, middle.clamp(low, high - 1)));
            }
        }
    }
    let Some((_, name, threshold)) = gaps.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) else {
        return picks.push((first.clone(), (!tests.is_empty()).then(|| tests.join(" && "))));
    };
    let (lower, upper) = cases.into_iter().partition(|(scalars, _)| value(scalars, name) <= threshold);
    divide(lower, sizes, [tests.clone(), vec![format!("{name} <= {threshold}")]].concat(), picks);
    divide(upper, sizes, tests, picks);
}
