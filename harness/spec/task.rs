//! A workload with the user's settings for judging it.

use serde::{Deserialize, Serialize};

use super::{Limits, Precision, Problem};

/// What kernels are judged against.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub problem: Problem,
    pub reference: String,
    pub precision: Precision,
    pub sampling: Sampling,
    /// On candidates alone.
    pub limits: Limits,
    /// Decides every input and every hidden probe.
    pub seed: u64,
    /// Whether a candidate must give the same bits in every run.
    pub deterministic: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub warmup: usize,
    pub launches: usize,
}
