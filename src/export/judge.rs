//! What an export's test compares with, and the workload's kernels that it needs to do so.

use anyhow::{Context, Result};
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Fill, Problem, Role, TensorSpec};
use serde_json::{Value, json};

use super::{Exporter, Module, Target};

/// The part of kopt's Python package that calls a user's file with a signature's tensors.
const BRIDGE: [(&str, &str); 2] = [
    ("__init__.py", include_str!("../../harness/lang/torch/python/kopt_bridge/__init__.py")),
    ("operation.py", include_str!("../../harness/lang/torch/python/kopt_bridge/operation.py")),
];

/// Adds `judge`, which says what the results are compared with, and the values of the modules `reference`,
/// `setup` and `canonical`, or null for each that the test lacks.
pub(super) fn add(exporter: &mut Exporter, winner: &str, values: &mut Value) -> Result<()> {
    let (run, problem, name) = (exporter.run, exporter.problem, exporter.request.name);
    let reference = &run.frozen()?.reference;
    let (kernel, judge) = if !is_script(reference) {
        let judge =
            if reference == winner { "a second copy, since the reference won" } else { "the reference" };
        (Some(reference.clone()), judge)
    } else if exporter.request.target == Target::Torch {
        let files = BRIDGE.map(|(file, text)| (format!("test/bridge/{file}"), text.into()));
        exporter.export.files.extend(files);
        exporter.export.files.push(("test/reference.py".into(), reference.clone().into()));
        (None, "PyTorch, which runs `test/reference.py`")
    } else {
        let first = run.source(run.state().baseline().context("the run has no correct kernel")?)?;
        let judge = match first == winner {
            true => "a second copy, which agreed with PyTorch. A `torch` export's test runs PyTorch itself",
            false => "the run's first kernel, which agreed with PyTorch",
        };
        (Some(first), judge)
    };
    values["judge"] = json!(judge);

    let dense = dense(problem);
    for (part, source, problem) in [
        ("reference", &kernel, problem),
        ("setup", &problem.setup, &dense),
        ("canonical", &problem.canonical, &dense),
    ] {
        let name = format!("{name}_{part}");
        let folder = match exporter.request.target {
            Target::Cpp => "test/".into(),
            Target::Torch => format!("test/kopt_{name}/"),
            Target::Rust => format!("tests/check/{part}/"),
        };
        let module =
            |source| Module { name: &name, folder: &folder, source, problem, limits: Default::default() };
        values[part] = json!(source.as_deref().map(|source| exporter.module(&module(source))).transpose()?);
    }
    Ok(())
}

/// The workload as its set-up and canonical kernels see it: every tensor is dense, and may be changed in place.
fn dense(problem: &Problem) -> Problem {
    let mut dense = problem.clone();
    for operand in dense.signature.operands.iter_mut().filter(|operand| operand.role == Role::Input) {
        operand.role = Role::Output;
    }
    let in_cases = dense.cases.iter_mut().flat_map(|case| case.tensors.values_mut());
    for spec in in_cases.chain(dense.tensors.values_mut()) {
        *spec =
            TensorSpec { shape: spec.shape.take(), fill: Some(Fill::Constant(0.0)), ..Default::default() };
    }
    dense
}
