//! What a profile is of, so that it can be run again.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kopt_harness::spec::MAX_SOURCE_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::read_text;

/// A profile's copy of the model's file.
pub(super) const MODEL: &str = "model.py";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Job {
    /// It is stopped once it has run for `seconds`, apart from compiling.
    Program { command: Vec<String>, folder: PathBuf, seconds: u32 },
    /// One call of the file's model with each of its examples, and in training a backward pass.
    File { train: bool },
}

impl Default for Job {
    fn default() -> Self {
        Self::File { train: false }
    }
}

impl Job {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn running_time(&self) -> Duration {
        match self {
            Self::Program { seconds, .. } => Duration::from_secs((*seconds).into()),
            Self::File { .. } => Duration::ZERO,
        }
    }

    /// As the bridge takes it. `folder` holds the profile.
    pub(crate) fn request(&self, folder: &Path) -> Result<Value> {
        Ok(self.with_source(&match self {
            Self::File { .. } => read_text(&folder.join(MODEL), MAX_SOURCE_BYTES as u64)?,
            Self::Program { .. } => String::new(),
        }))
    }

    pub(super) fn with_source(&self, source: &str) -> Value {
        match self {
            Self::File { train } => json!({"source": source, "train": train}),
            Self::Program { .. } => json!(self),
        }
    }
}
