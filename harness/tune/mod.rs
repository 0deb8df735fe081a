//! Searches a kernel's `tune` space for each performance case, and writes the result as `pick` lines.
//!
//! The search runs in the supervisor, so a configuration that crashes or hangs costs only itself.

mod builtin;
mod findings;
mod picks;
mod pool;
mod search;
pub mod strategy;
#[cfg(test)]
mod tests;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use findings::{CaseFindings, Findings, ParameterFindings};

pub(crate) use search::{Setup, Tester, sweep};

use crate::spec::{Failure, Tuned};

/// Everything that a search tried.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sweep {
    /// The kernel file, with `tune` lines for kopt's own parameters if it had none.
    source: String,
    knobs: bool,
    pub parameters: IndexMap<String, Vec<i64>>,
    /// The index of each performance case.
    pub cases: Vec<usize>,
    /// For each, the trial of what the file gives it untuned.
    defaults: Vec<Option<usize>>,
    /// The configurations that apply to some case.
    pub space: usize,
    pub trials: Vec<Trial>,
    pub seconds: f64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trial {
    pub values: Vec<i64>,
    /// For each case, where it applies and passed. A failure in any case empties them all.
    pub millis: Vec<Option<f64>>,
    /// The same from the final race, for those that reached it.
    raced: Vec<Option<f64>>,
    pub failure: Option<Failure>,
    /// It compiled to the same code as an earlier trial, whose times it shares.
    pub duplicate: bool,
    pub registers: u32,
    pub spill_bytes: u32,
    pub occupancy: f64,
}

impl Sweep {
    pub fn tuned(&self, trial: &Trial) -> Tuned {
        self.parameters.keys().cloned().zip(trial.values.iter().copied()).collect()
    }

    /// Why nothing passed, if nothing did: the default configuration's failure.
    pub(crate) fn failure(&self) -> Option<&Failure> {
        self.trials
            .iter()
            .all(|trial| trial.failure.is_some())
            .then(|| self.trials.first()?.failure.as_ref())?
    }

    /// Takes a configuration out of the running. Returns whether it was in it.
    pub(crate) fn disqualify(&mut self, failure: &Failure) -> bool {
        let at = self
            .trials
            .iter()
            .position(|trial| trial.failure.is_none() && self.tuned(trial) == failure.tuned);
        at.inspect(|at| self.trials[*at].fail(failure.clone())).is_some()
    }
}

impl Trial {
    fn fail(&mut self, failure: Failure) {
        self.millis.fill(None);
        self.raced.fill(None);
        self.failure = Some(failure);
    }
}
