//! The one budget of tokens, dollars and minutes that a batch's runs share.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::engine::exhausted;
use crate::journal::{Spending, Termination};
use crate::settings::Settings;

pub(crate) struct Budget {
    limits: Settings,
    start: Instant,
    /// By run, earlier commands included.
    spent: Mutex<Vec<Spending>>,
}

impl Budget {
    pub(crate) fn new(limits: Settings, runs: usize) -> Self {
        Self { limits, start: Instant::now(), spent: Mutex::new(vec![Spending::NOTHING; runs]) }
    }

    pub(crate) fn note(&self, run: usize, spending: Spending) {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)[run] = spending;
    }

    pub(crate) fn total(&self) -> Spending {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().sum()
    }

    /// The limits on tokens and dollars for a run that gets one of `parts` of what is left.
    pub(crate) fn share(&self, run: usize, parts: usize) -> (Option<u64>, Option<f64>) {
        let (total, own) = (self.total(), self.spent.lock().unwrap_or_else(PoisonError::into_inner)[run]);
        let tokens = |most: u64| {
            own.most_tokens.unwrap_or(0)
                + most.saturating_sub(total.most_tokens.unwrap_or(most)) / parts as u64
        };
        let dollars = |most: f64| {
            own.most_dollars.unwrap_or(0.0)
                + (most - total.most_dollars.unwrap_or(most)).max(0.0) / parts as f64
        };
        (self.limits.max_tokens.map(tokens), self.limits.max_cost.map(dollars))
    }

    pub(crate) fn limit(&self) -> Option<Termination> {
        exhausted(&self.limits, self.total(), self.start.elapsed())
    }
}
