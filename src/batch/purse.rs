//! The one budget of tokens, dollars and minutes that a batch's runs share.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use crate::run::{Spending, Termination};
use crate::search::exhausted;
use crate::settings::Settings;

pub(crate) struct Purse {
    limits: Settings,
    start: Instant,
    /// By run, earlier commands included.
    spent: Mutex<Vec<Spending>>,
}

impl Purse {
    pub(crate) fn new(limits: Settings, runs: usize) -> Self {
        let nothing = Spending { tokens: Some(0), dollars: Some(0.0) };
        Self { limits, start: Instant::now(), spent: Mutex::new(vec![nothing; runs]) }
    }

    pub(crate) fn note(&self, run: usize, spending: Spending) {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)[run] = spending;
    }

    pub(crate) fn total(&self) -> Spending {
        let spent = self.spent.lock().unwrap_or_else(PoisonError::into_inner);
        Spending {
            tokens: spent.iter().try_fold(0u64, |sum, each| Some(sum.saturating_add(each.tokens?))),
            dollars: spent.iter().map(|each| each.dollars).sum(),
        }
    }

    /// The limits on tokens and dollars for a run that gets one of `parts` of what is left.
    pub(crate) fn share(&self, run: usize, parts: usize) -> (Option<u64>, Option<f64>) {
        let (total, own) = (self.total(), self.spent.lock().unwrap_or_else(PoisonError::into_inner)[run]);
        let tokens = |most: u64| {
            own.tokens.unwrap_or(0) + most.saturating_sub(total.tokens.unwrap_or(most)) / parts as u64
        };
        let dollars = |most: f64| {
            own.dollars.unwrap_or(0.0) + (most - total.dollars.unwrap_or(most)).max(0.0) / parts as f64
        };
        (self.limits.max_tokens.map(tokens), self.limits.max_cost.map(dollars))
    }

    pub(crate) fn limit(&self) -> Option<Termination> {
        exhausted(&self.limits, self.total(), self.start.elapsed())
    }
}
