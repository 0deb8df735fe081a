//! Derives a workload's signature, cases and description from a PyTorch reference.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use kopt_harness::lang::torch::Bridge;
use kopt_harness::spec::{Problem, Role};
use kopt_harness::support::cancel::Cancel;
use serde::Deserialize;
use serde_json::{Value, json};

use super::CasesFile;
use crate::support::{Blobs, with_help};

const LIMIT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
pub(super) struct Derived {
    pub description: String,
    cases: Value,
}

/// `spare` is a folder for the tensors that no fill describes, which are then copied to `blobs`.
pub(super) fn derive(
    file: &Path,
    source: &str,
    python: &str,
    spare: &Path,
    blobs: &Blobs,
) -> Result<(Derived, CasesFile)> {
    let request = json!({"command": "describe", "source": source, "folder": spare});
    let answer = Bridge::start(python)?.ask(&request, LIMIT, &Cancel::default())?;
    let blame = |reason| {
        with_help(anyhow!("{}: {reason}", file.display()), "docs/pytorch.md says what the file needs")
    };
    let mut derived: Derived = serde_json::from_value(answer.map_err(blame)?)?;
    let cases = CasesFile::import(derived.cases.take(), &spare.join("input_cases.json"), blobs)?;
    Ok((derived, cases))
}

/// For cases that the user wrote or edited.
pub(super) fn check(problem: &Problem) -> Result<()> {
    for tensor in problem.signature.tensors().filter(|tensor| tensor.role == Role::Output) {
        ensure!(
            problem.specs_of(&tensor.name).all(|spec| spec.fill.is_none()),
            "the output `{}` has a fill, but a PyTorch reference returns new tensors\nhelp: pass its old values as an input",
            tensor.name
        );
    }
    ensure!(
        problem.signature.scalars().all(|scalar| !scalar.dtype.is_float()),
        "a PyTorch reference takes no float scalars from kopt\nhelp: pass a tensor with no dimensions"
    );
    ensure!(
        problem.cases.iter().all(|case| case.timing.is_usual()),
        "PyTorch cannot be timed as a graph, so the comparison would be unfair\nhelp: remove `timing`, or give a CUDA reference"
    );
    Ok(())
}
