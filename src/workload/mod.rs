//! Loads a workload from each of the forms that it comes in.

mod fingerprint;
mod formats;
mod load;
mod nearest;
mod parts;
mod paths;
mod signature;
mod sources;

use std::fmt;

use anyhow::{Context, Result};
use kopt_harness::check::Implementation;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Plan, Problem};
use serde::Serialize;

pub(crate) use fingerprint::fingerprint;
pub(crate) use formats::builtin::{builtins, suits};
pub(crate) use formats::cases::CasesFile;
pub(crate) use formats::tensor_file::TensorFile;
pub(crate) use load::{Loaded, load};
pub(crate) use nearest::nearest;
pub(crate) use sources::Sources;

/// What the user gave. The model drafts the rest.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Brief {
    pub description: String,
    pub signature: Option<String>,
    pub cases: Option<CasesFile>,
    pub reference: Option<String>,
    pub initial: Option<String>,
    /// What the user would run otherwise.
    pub vendor: Option<Implementation>,
    /// The name of the built-in workload that this is.
    pub builtin: Option<String>,
    /// That workload's own kernels, for a run with no model.
    pub library: Vec<String>,
    /// Whether the reference is the kernel to start from and the baseline too.
    pub one_file: bool,
}

impl Brief {
    /// `None` while the signature or the cases are missing.
    pub(crate) fn problem(&self) -> Result<Option<Problem>> {
        self.cases
            .as_ref()
            .zip(self.signature.as_ref())
            .map(|(cases, signature)| cases.problem(signature))
            .transpose()
    }

    pub(crate) fn has_script(&self) -> bool {
        self.reference.as_deref().is_some_and(is_script)
    }

    /// The problem and its reference, for work that has no model to draft them.
    pub(crate) fn complete(&self) -> Result<(Problem, &str)> {
        let missing = |part: &str, flag: &str| {
            format!("the workload has no {part}\nhelp: give it with {flag}, or let a model draft it")
        };
        self.cases.as_ref().with_context(|| missing("cases", "--input-cases"))?;
        let problem = self.problem()?.with_context(|| missing("signature", "--signature"))?;
        let reference = self.reference.as_ref().with_context(|| missing("reference", "--reference"))?;
        if !is_script(reference) {
            Plan::parse(reference, &problem.signature).context("the reference")?;
        }
        Ok((problem, reference))
    }
}

/// A workload as the search sees it. No later reply can change it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Frozen {
    /// The user's, followed by the model's exact definition if it drafted the cases.
    pub description: String,
    pub problem: Problem,
    pub reference: String,
    pub reference_origin: Origin,
    pub initial: String,
    pub initial_origin: Origin,
    pub vendor: Option<Implementation>,
    pub warnings: Vec<String>,
}

impl Frozen {
    pub(crate) fn reference_file(&self) -> &'static str {
        if is_script(&self.reference) { "reference.py" } else { "reference.cu" }
    }
}

/// Who wrote a kernel.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    User,
    Library,
    #[default]
    Model,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
