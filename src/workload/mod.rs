//! Loads a workload from each of the forms that it comes in.

mod code;
mod config;
mod fingerprint;
mod formats;
mod load;
mod model_part;
mod nearest;
mod outline;
mod parts;
mod paths;
mod project;

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kopt_harness::check::Implementation;
use kopt_harness::lang::Language;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Plan, Problem};
use serde::Serialize;

pub(crate) use code::read_source;
pub(crate) use config::CUBLAS;
pub(crate) use fingerprint::fingerprint;
pub(crate) use formats::baseline::PYTHON_BASELINE;
pub(crate) use formats::builtin::{builtins, suits};
pub(crate) use formats::cases::CasesFile;
pub(crate) use formats::imports::bundle;
pub(crate) use formats::tensor_file::TensorFile;
pub(crate) use load::{Loaded, load};
pub(crate) use model_part::{bare_reference, part_in};
pub(crate) use nearest::nearest;
pub(crate) use outline::Outline;
pub(crate) use paths::{definition_at, definitions_in};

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
    /// Kernels that came with it, the fastest last. A run tries them if it has no model, or no initial kernel.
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

    /// The Python that a run of it executes: its reference, or its baseline.
    pub(crate) fn python(&self) -> Option<&String> {
        self.reference
            .as_ref()
            .filter(|_| self.has_script())
            .or(self.vendor.as_ref().and_then(Implementation::script))
    }

    /// Of a kernel that came with the workload. The user may give a built-in one a kernel of their own.
    pub(crate) fn author_of(&self, source: &str) -> Origin {
        let own = builtins().find(|builtin| self.builtin.as_deref() == Some(builtin.name()));
        if own.is_some_and(|builtin| builtin.holds(source)) { Origin::Library } else { Origin::User }
    }

    /// Of the kernels in `library`.
    pub(crate) fn author_of_library(&self) -> Origin {
        let is_own = self.builtin.is_some() || self.reference.as_deref().and_then(part_in).is_some();
        if is_own { Origin::Library } else { Origin::User }
    }

    /// The workload of a PyTorch reference that is whole but for a kernel to start from, which is empty here.
    pub(crate) fn without_kernel(&self) -> Option<Frozen> {
        let (problem, reference) =
            self.complete().ok().filter(|_| self.has_script() && self.initial.is_none())?;
        Some(Frozen {
            description: self.description.clone(),
            problem,
            reference: reference.into(),
            reference_origin: Origin::User,
            initial: String::new(),
            initial_origin: Origin::Model,
            vendor: self.vendor.clone(),
            warnings: Vec::new(),
        })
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
    /// Empty if there is none, and the search's first call asks for a fast kernel.
    pub initial: String,
    pub initial_origin: Origin,
    pub vendor: Option<Implementation>,
    pub warnings: Vec<String>,
}

impl Frozen {
    /// That of the initial kernel.
    pub(crate) fn language(&self) -> &'static Language {
        Language::of(&self.initial)
    }

    pub(crate) fn reference_file(&self) -> String {
        if is_script(&self.reference) {
            "reference.py".into()
        } else {
            Language::of(&self.reference).file("reference")
        }
    }

    pub(crate) fn initial_file(&self) -> String {
        self.language().file("initial")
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

/// Flags win over the config.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Workload")]
pub(crate) struct Sources {
    /// What the kernel computes, in words
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// A built-in workload, a folder with a config.json (a run directory is one), or a benchmark's definition
    #[arg(long, value_name = "NAME|DIR", conflicts_with = "config")]
    pub workload: Option<PathBuf>,
    /// A config file, with a `workload` and perhaps an `optimizer` object
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The kernel's CUDA declaration
    #[arg(long)]
    pub signature: Option<String>,
    /// A kernel that is right, however slow, or a Python file with PyTorch code
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
    /// The kernel to start from
    #[arg(long, value_name = "FILE")]
    pub initial_kernel: Option<PathBuf>,
    /// Tensors, ranges and cases, or a definition's workload file
    #[arg(long, value_name = "FILE")]
    pub input_cases: Option<PathBuf>,
    /// What you would run otherwise: `cublas` for a matrix product, a kernel of yours, or a PyTorch file
    #[arg(long, value_name = "cublas|FILE")]
    pub baseline: Option<PathBuf>,
    /// A CUDA or Triton file of your own project, as the reference, the kernel to start from and the baseline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reference", "initial_kernel"])]
    pub source: Option<PathBuf>,
    /// The kernel that you mean in that file, or the host function that launches it; repeatable
    #[arg(long = "function", value_name = "NAME", value_delimiter = ',')]
    pub functions: Vec<String>,
    /// A folder of headers that your files include; repeatable
    #[arg(long, short = 'I', value_name = "DIR")]
    pub include_dir: Vec<PathBuf>,
    /// A macro that your files need; repeatable
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,
    /// Hold a size or scalar of a PyTorch reference at one value, or with `all` whatever its examples agree on; repeatable
    #[arg(long, value_name = "NAME[=VALUE]", value_delimiter = ',')]
    pub fix: Vec<String>,
    /// Also hold kernels to `torch.allclose` with this `atol` and `rtol`, against a PyTorch reference's own result
    #[arg(long, value_name = "TOLERANCE", allow_negative_numbers = true)]
    pub allclose: Option<f64>,
    /// Whether an MCP client named these, which is not the user's word.
    #[arg(skip)]
    pub by_agent: bool,
}
