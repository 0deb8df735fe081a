//! `--language`

use kopt_harness::lang::{CUDA, LANGUAGES, Language, TRITON};
use rmcp::schemars::{self, JsonSchema};
use serde::{Deserialize, Serialize};

/// What the model may write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(crate) enum Languages {
    Cuda,
    Triton,
    /// Both in turn, and the faster wins
    Any,
}

impl Languages {
    pub(crate) fn list(self) -> Vec<&'static Language> {
        match self {
            Self::Cuda => vec![&CUDA],
            Self::Triton => vec![&TRITON],
            Self::Any => LANGUAGES.to_vec(),
        }
    }
}
