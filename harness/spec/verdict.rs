//! What became of a kernel. A bad kernel is a value here, not an error.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Correct,
    Wrong,
    CompileError,
    Crashed,
    Timeout,
    /// This device cannot run the kernel, which says nothing about whether it is right.
    Unsupported,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Correct => "correct",
            Self::Wrong => "wrong",
            Self::CompileError => "compile error",
            Self::Crashed => "crashed",
            Self::Timeout => "timeout",
            Self::Unsupported => "unsupported",
        })
    }
}

/// Why a kernel was turned down, in words that a model or a person can act on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    pub verdict: Verdict,
    pub reason: String,
}

impl Rejection {
    pub fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into() }
    }
}

/// Why work on a kernel stopped early.
#[derive(Debug, Serialize, Deserialize)]
pub enum Fault {
    /// The kernel is to blame.
    Kernel(Rejection),
    /// The device could not provide this many bytes.
    OutOfMemory(usize),
    /// kopt itself cannot go on.
    Harness(#[serde(serialize_with = "write_error", deserialize_with = "read_error")] anyhow::Error),
}

fn write_error<S: Serializer>(error: &anyhow::Error, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{error:#}"))
}

fn read_error<'de, D: Deserializer<'de>>(from: D) -> Result<anyhow::Error, D::Error> {
    String::deserialize(from).map(anyhow::Error::msg)
}

pub type Outcome<T> = Result<T, Fault>;

impl Fault {
    pub fn kernel(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self::Kernel(Rejection::new(verdict, reason))
    }

    /// Says where a kernel failed. Other faults pass through.
    pub fn at(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Kernel(Rejection { verdict, reason }) => {
                Self::kernel(verdict, format!("{place}: {reason}"))
            }
            other => other,
        }
    }
}

impl From<Rejection> for Fault {
    fn from(rejection: Rejection) -> Self {
        Self::Kernel(rejection)
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Harness(error)
    }
}
