//! Picks which configuration to try next, in a space too large to sweep.
//!
//! The default comes first, then a few at random. After that a cost model, fitted to what has been
//! measured, ranks a shortlist by how much each entry is expected to improve on the best so far.

mod model;
mod process;
mod ranking;
mod space;
#[cfg(test)]
mod tests;

use crate::support::random::Random;
use model::Model;
use ranking::Ranking;
use space::Space;

/// With fewer times than this, a model knows no better than chance.
const WARM_UP: usize = 8;
/// A ranking lasts until the observations have grown by one part in this many, so the number of fits is
/// logarithmic in the length of the search.
const REFIT_PARTS: usize = 16;
/// Fitting is cubic in the observations that it learns from.
const MAX_EXAMPLES: usize = 160;
const SHORTLIST: usize = 1024;
/// A proposal still unanswered after this many later ones is taken to have been dropped.
const MAX_PENDING: usize = 32;

/// What trying one configuration showed. The three resources are all 0 when they are unknown.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Observation {
    /// `None` when the configuration failed.
    pub millis: Option<f64>,
    pub registers: u32,
    pub spill_bytes: u32,
    /// From 0 to 1.
    pub occupancy: f64,
}

/// A search over a fixed list of points. The same seed and calls give the same proposals.
pub struct Strategy {
    space: Space,
    random: Random,
    /// Every point that may be untaken, in a random order, with the default last.
    reserve: Vec<usize>,
    taken: Vec<bool>,
    proposed: Vec<usize>,
    observed: Vec<(usize, Observation)>,
    model: Model,
    ranking: Option<Ranking>,
    refit_at: usize,
}

impl Strategy {
    /// `points[0]` is the default configuration, and is proposed first.
    pub fn new(points: &[Vec<i64>], seed: u64) -> Self {
        let mut random = Random::new(seed, "strategy");
        let mut reserve: Vec<usize> = (0..points.len()).rev().collect();
        random.shuffle(&mut reserve[..points.len().saturating_sub(1)]);
        Self {
            space: Space::new(points),
            random,
            reserve,
            taken: vec![false; points.len()],
            proposed: Vec::new(),
            observed: Vec::new(),
            model: Model::default(),
            ranking: None,
            refit_at: 0,
        }
    }

    /// A point neither proposed nor observed before, while there is one. Earlier proposals need not have
    /// been observed yet.
    pub fn propose(&mut self) -> Option<usize> {
        self.reserve.retain(|&point| !self.taken[point]);
        let fallback = *self.reserve.last()?;
        let point = if fallback == 0 { fallback } else { self.most_promising().unwrap_or(fallback) };
        self.taken[point] = true;
        self.proposed.push(point);
        Some(point)
    }

    /// Records a result, proposed or not. It replaces any earlier one for the same point.
    pub fn observe(&mut self, point: usize, mut observation: Observation) {
        let Some(taken) = self.taken.get_mut(point) else { return };
        *taken = true;
        observation.millis = observation.millis.filter(|millis| millis.is_finite() && *millis > 0.0);
        self.observed.retain(|&(earlier, _)| earlier != point);
        self.observed.push((point, observation));
    }

    fn most_promising(&mut self) -> Option<usize> {
        if self.observed.len() < self.refit_at
            && let Some(point) = self.ranking.as_mut()?.take_best(&self.taken)
        {
            return Some(point);
        }
        self.ranking = self.rank();
        self.refit_at = self.observed.len() + 1 + self.observed.len() / REFIT_PARTS;
        self.ranking.as_mut()?.take_best(&self.taken)
    }

    fn rank(&mut self) -> Option<Ranking> {
        if self.observed.iter().filter_map(|(_, seen)| seen.millis).count() < WARM_UP {
            return None;
        }
        let examples = self.examples();
        let leaders: Vec<usize> = examples.iter().take(4).map(|&(point, _)| point).collect();
        let shortlist = self.shortlist(&leaders);
        let mut pending = self.proposed[self.proposed.len().saturating_sub(MAX_PENDING)..].to_vec();
        pending.retain(|&point| self.observed.iter().all(|&(seen, _)| seen != point));
        self.model.rank(&self.space, &examples, &pending, &shortlist)
    }

    /// The fastest observations, in order, then a sample of the others, which shows where not to look.
    fn examples(&mut self) -> Vec<(usize, Observation)> {
        let millis = |seen: &Observation| seen.millis.unwrap_or(f64::INFINITY);
        let mut examples = self.observed.clone();
        examples.sort_by(|(_, a), (_, b)| millis(a).total_cmp(&millis(b)));
        if examples.len() > MAX_EXAMPLES {
            self.random.shuffle(&mut examples[MAX_EXAMPLES / 3..]);
            examples.truncate(MAX_EXAMPLES);
        }
        examples
    }

    /// Half are the untaken points most like a leader, which a sample of a large space would miss.
    fn shortlist(&mut self, leaders: &[usize]) -> Vec<usize> {
        let mut points = self.reserve.clone();
        if points.len() > SHORTLIST {
            points.sort_by_cached_key(|&point| {
                leaders.iter().map(|&leader| self.space.differences(point, leader)).min()
            });
            self.random.shuffle(&mut points[SHORTLIST / 2..]);
            points.truncate(SHORTLIST);
        }
        points
    }
}
