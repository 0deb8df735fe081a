//! `ledger.json`: which kernels a patched model has, what it gained, and how right it is.

use std::path::Path;

use anyhow::Result;
use kopt_harness::measure::Ratio;
use serde::{Deserialize, Serialize};

use crate::support::{from_json, read_json};

/// The folder of a batch that has the patch.
pub(crate) const PATCHED: &str = "patched";

/// Times are of the whole job, the host's included. The defaults are for what an earlier release did not write.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ModelLedger {
    pub package: String,
    pub device: String,
    /// PyTorch's version.
    pub torch: String,
    pub kernels: Vec<Entry>,
    /// Over eager PyTorch, by Amdahl's law, from the kernels that were kept.
    pub projected_speedup: f64,
    pub eager_ms: f64,
    pub compiled_ms: Option<f64>,
    pub patched_ms: f64,
    /// From the paired measurement, if any kernel was kept.
    pub over_compiled: Option<Ratio>,
    /// That of torch.compile, both with the patch and without, if it is not the default.
    pub mode: Option<String>,
    /// Whether the patch gains only in that mode.
    pub needs_cuda_graphs: bool,
    /// Whether the job has a backward pass.
    pub trains: bool,
    pub before: Usage,
    pub after: Usage,
    /// The greatest error of an output element, over the root mean square of its tensor.
    pub error: f64,
    pub allowed_error: f64,
    /// The wider type that gave the right answers.
    pub against: Option<String>,
    pub accuracy: Vec<Accuracy>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub workload: String,
    pub modules: Vec<String>,
    pub share: f64,
    /// Its name in the package, and in the package's warnings.
    pub name: Option<String>,
    /// Over eager PyTorch, alone.
    pub speedup: Option<f64>,
    /// Over the faster of eager PyTorch and torch.compile, alone.
    pub lead: Option<f64>,
    pub verdict: String,
    /// The part's time in the compiled job, and its kernel's time in the patched one.
    pub before_ms: Option<f64>,
    pub after_ms: Option<f64>,
}

/// What the card did in one run of the job.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    pub busy_ms: Option<f64>,
    /// Above what was held before the run.
    pub peak_bytes: Option<u64>,
    /// The costliest.
    pub kernels: Vec<Timed>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Timed {
    pub name: String,
    pub ms: f64,
}

/// Of all the outputs, or of all the gradients, the tensor that is nearest to its limits.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Accuracy {
    pub kind: String,
    pub tensor: String,
    /// How many of its kind were checked.
    pub tensors: usize,
    pub measures: Vec<Measure>,
}

/// Each over the root mean square of the tensor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Measure {
    pub measure: String,
    pub compiled: f64,
    pub patched: f64,
    pub allowed: f64,
}

impl Entry {
    pub(crate) fn is_kept(&self) -> bool {
        self.verdict == "kept"
    }
}

impl ModelLedger {
    pub(crate) const NAME: &str = "ledger.json";

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(Self::NAME);
        from_json(&read_json(&file)?, &file, "")
    }

    /// What the patched job is compared with.
    pub(crate) fn rival(&self) -> String {
        self.mode.as_ref().map_or("torch.compile".into(), |mode| format!("torch.compile ({mode})"))
    }

    /// The line of Python that turns the patch on as it was measured, and the command that does so for a script.
    pub(crate) fn usage(&self) -> [String; 2] {
        let (package, mode) = (&self.package, self.mode.as_ref());
        let argument = mode.map(|mode| format!("mode={mode:?}")).unwrap_or_default();
        let flag = mode.map(|mode| format!(" --mode {mode}")).unwrap_or_default();
        [
            format!("import {package}; {package}.enable({argument})"),
            format!("python -m {package}{flag} script.py"),
        ]
    }
}
