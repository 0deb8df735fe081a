//! The checks that a kernel goes through, and the record that each leaves.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::plan::Tuned;
use super::verdict::Rejection;

/// The checks, in the order that they run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    #[default]
    Compile,
    Cases,
    Timing,
    ShapeProbes,
    ValueProbes,
    RealValues,
    Precision,
    MemoryProbes,
    Memcheck,
    Racecheck,
}

impl Check {
    pub const ALL: [Self; 10] = [
        Self::Compile,
        Self::Cases,
        Self::Timing,
        Self::ShapeProbes,
        Self::ValueProbes,
        Self::RealValues,
        Self::Precision,
        Self::MemoryProbes,
        Self::Memcheck,
        Self::Racecheck,
    ];
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Compile => "compile",
            Self::Cases => "listed cases",
            Self::Timing => "timing",
            Self::ShapeProbes => "hidden shapes",
            Self::ValueProbes => "hidden values",
            Self::RealValues => "real values",
            Self::Precision => "precision",
            Self::MemoryProbes => "memory probes",
            Self::Memcheck => "memcheck",
            Self::Racecheck => "racecheck",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckRecord {
    pub check: Check,
    pub status: Status,
    pub note: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    /// It found no fault, but the workload kept it from looking where it should.
    Weakened,
    Failed,
    Skipped,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Weakened => "WEAKENED",
            Self::Failed => "FAILED",
            Self::Skipped => "not run",
        })
    }
}

impl CheckRecord {
    pub(crate) fn passed(check: Check, note: impl Into<String>) -> Self {
        Self { check, status: Status::Passed, note: note.into() }
    }

    pub(crate) fn skipped(check: Check, note: impl Into<String>) -> Self {
        Self { check, status: Status::Skipped, note: note.into() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub check: Check,
    pub rejection: Rejection,
    /// The configuration that was running, if one was.
    pub tuned: Tuned,
}
