//! Orders candidates by expected improvement, and keeps the proposals of one batch apart.
//!
//! A point that is being measured will soon remove the doubt about points like it. Removing that doubt at
//! once (the "kriging believer" of Ginsbourger and others, 2010) sends the next proposal elsewhere.

use super::process::{Process, dot};

/// Each proposal makes the next one dearer, so after this many a new fit is cheaper.
const MAX_PROPOSALS: usize = 128;

pub(super) struct Candidate {
    point: usize,
    features: Vec<f64>,
    /// That it runs at all.
    chance: f64,
    /// Expected, where the best so far is 1.
    speed: f64,
    /// See [`Process::explained`]. It grows by one entry with each pending point.
    explained: Vec<f64>,
    /// The share of its variance that remains.
    doubt: f64,
}

impl Candidate {
    pub(super) fn new(process: &Process, point: usize, features: Vec<f64>, chance: f64) -> Self {
        let similarities = process.similarities(&features);
        let speed = process.outputs[0].predict(&similarities);
        let explained = process.explained(similarities);
        Self { point, features, chance, speed, doubt: 1.0 - dot(&explained, &explained), explained }
    }
}

pub(super) struct Ranking {
    process: Process,
    candidates: Vec<Candidate>,
    proposals: usize,
}

impl Ranking {
    /// The last `pending` of the candidates are already being measured.
    pub(super) fn new(process: Process, candidates: Vec<Candidate>, pending: usize) -> Self {
        let mut ranking = Self { process, candidates, proposals: 0 };
        for _ in 0..pending {
            ranking.take(ranking.candidates.len() - 1);
        }
        ranking
    }

    /// `None` when this ranking is used up.
    pub(super) fn take_best(&mut self, taken: &[bool]) -> Option<usize> {
        self.candidates.retain(|candidate| !taken[candidate.point]);
        let scores = self.candidates.iter().map(|candidate| self.score(candidate)).enumerate();
        let (best, _) = scores.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        self.proposals += 1;
        (self.proposals <= MAX_PROPOSALS).then(|| self.take(best))
    }

    fn take(&mut self, index: usize) -> usize {
        let chosen = self.candidates.swap_remove(index);
        let spread = (chosen.doubt.max(0.0) + self.process.noise).sqrt();
        for other in &mut self.candidates {
            let similarity = self.process.similarity(&chosen.features, &other.features);
            let shared = (similarity - dot(&chosen.explained, &other.explained)) / spread;
            other.explained.push(shared);
            other.doubt -= shared * shared;
        }
        chosen.point
    }

    /// Expected improvement. A softplus stands in for the normal distribution's integral: it needs no
    /// error function, and its heavier tail suits a landscape with cliffs.
    fn score(&self, candidate: &Candidate) -> f64 {
        let variance = (candidate.doubt.max(0.0) + self.process.noise) * self.process.outputs[0].variance;
        // Both are 0.399 deviations for a candidate that is expected to tie.
        let width = 0.576 * variance.sqrt();
        let improvement = width * ((candidate.speed - 1.0) / width).min(700.0).exp().ln_1p();
        // Failing regions yield no times and so stay doubtful, which the chance alone would not outweigh.
        improvement * candidate.chance.powi(4)
    }
}
