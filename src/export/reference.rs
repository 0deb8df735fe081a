//! What an export's test compares with, and the workload's kernels that it needs to do so.

use anyhow::{Context, Result};
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Fill, Limits, Problem, Role, TensorSpec};
use serde_json::{Value, json};

use super::exporter::Exporter;

/// Adds `compared_with`, which says what the results are compared with, and the values of the modules `reference`,
/// `setup` and `canonical`, or null for each that the test lacks.
pub(super) fn add(exporter: &mut Exporter, winner: &str, values: &mut Value) -> Result<()> {
    let (run, problem, name) = (exporter.run, exporter.problem, exporter.request.name);
    let reference = &run.frozen()?.reference;
    let (kernel, compared_with) = if !is_script(reference) {
        let compared_with =
            if reference == winner { "a second copy, since the reference won" } else { "the reference" };
        (Some(reference.clone()), compared_with)
    } else if let Some(add_script) = exporter.writer.add_script {
        (None, add_script(exporter, reference))
    } else {
        let first = run.source(run.state().baseline().context("the run has no correct kernel")?)?;
        let compared_with = match first == winner {
            true => "a second copy, which agreed with PyTorch. A `torch` export's test runs PyTorch itself",
            false => "the run's first kernel, which agreed with PyTorch",
        };
        (Some(first), compared_with)
    };
    values["compared_with"] = json!(compared_with);

    let dense = dense(problem);
    for (part, source, problem) in [
        ("reference", &kernel, problem),
        ("setup", &problem.setup, &dense),
        ("canonical", &problem.canonical, &dense),
    ] {
        let name = format!("{name}_{part}");
        let folder = (exporter.writer.test_folder)(&name, part);
        let module = |source| exporter.module(&name, &folder, source, problem, Limits::default());
        values[part] = json!(source.as_deref().map(module).transpose()?);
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
