//! What each tool takes. The comments are the descriptions that a client sees.

use std::path::PathBuf;

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

use crate::settings::Languages;

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Open {
    /// A built-in workload's name, a folder with a config.json, a benchmark's definition, or a run directory to go on with
    pub workload: Option<PathBuf>,
    /// What the kernel computes, in words
    pub description: Option<String>,
    /// The path of a Python file with `get_inputs` and a function or a `Model`, or of a kernel that is right
    pub reference: Option<PathBuf>,
    /// The path of a CUDA or Triton file of the project, as the reference, the kernel to start from and the baseline
    pub source: Option<PathBuf>,
    /// The kernels that are meant in that file, or the host functions that launch them
    pub functions: Vec<String>,
    /// The path of the kernel to start from
    pub initial_kernel: Option<PathBuf>,
    /// The kernel's CUDA declaration
    pub signature: Option<String>,
    /// The path of a JSON file with tensors, ranges and cases
    pub input_cases: Option<PathBuf>,
    /// What the user would run otherwise: `cublas`, or the path of a kernel or a PyTorch file
    pub baseline: Option<PathBuf>,
    /// Folders of headers that the files include
    pub include_dirs: Vec<PathBuf>,
    /// Macros that the files need, each NAME or NAME=VALUE
    pub defines: Vec<String>,
    /// Sizes or scalars of a PyTorch reference to hold at one value, each NAME or NAME=VALUE, or `all`
    pub fix: Vec<String>,
    /// Also hold kernels to `torch.allclose` with this tolerance
    pub allclose: Option<f64>,
    /// What the briefing teaches; by default the language of the kernel to start from
    pub language: Option<Languages>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Answer {
    /// The question's id
    pub id: String,
    /// In the form that its prompt asks for
    pub reply: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Kernel {
    /// The whole file, in CUDA or Triton, with its `kopt:` launch plan
    pub source: String,
    /// What is different, in a few words
    pub change: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Profile {
    /// A candidate's number; the best by default
    pub candidate: Option<usize>,
    /// A case's number; by default the one with the most to gain
    pub case: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Guide {
    /// Leave it out for the list of sections
    pub section: Option<String>,
    /// Whose guide; by default that of the open run's first language
    pub language: Option<Languages>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ProfileModel {
    /// The path of a Python file with `Model` and `get_inputs`; leave it out for the program that the user gave the server
    pub model: Option<PathBuf>,
    /// Put the file's model in training mode, and profile its backward pass too
    pub train: bool,
    /// How many parts become workloads, from 1 to 99; by default those that could each win 0.5% of the time
    pub top: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Export {
    /// cpp, torch, hf-kernels, kernelbench, rust, sol-execbench or flashinfer-bench
    pub to: String,
    /// A new or empty folder in the project; by default one in the run's directory
    pub out: Option<PathBuf>,
    /// The name of the function and its files; the signature's by default
    pub name: Option<String>,
    /// Another card's architecture, such as 89
    pub arch: Option<u32>,
    /// Plan for a card with this many SMs
    pub sm_count: Option<u32>,
}
