//! Derives a workload's signature, cases and description from a PyTorch reference.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::lang::torch::{Bridge, ScriptError, default_python, is_script};
use kopt_harness::lang::{Language, TRITON};
use kopt_harness::spec::{Precision, Problem};
use kopt_harness::support::cancel::CancellationToken;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cases::CasesFile;
use super::imports::bundle;
use crate::workload::code::Code;
use crate::workload::parts::Parts;

const LIMIT: Duration = Duration::from_secs(600);
const SEE_DOCS: &str = "help: docs/pytorch.md says what the file needs";
const NO_PYTORCH: &str = "`allclose` compares with PyTorch, and the reference is not PyTorch code\n\
    help: leave it out, and give the outputs an `rtol` and an `atol`";
const TF32_NOTICE: &str = "PyTorch lets its convolutions and recurrent layers use TF32, so --precision \
    defaults to tf32-conv; --precision full holds kernels to float32";
pub(super) const NAME_AN_INTERPRETER: &str =
    "help: if you trust it, name an interpreter, as in --python python3";

#[derive(Deserialize)]
struct Derived {
    description: String,
    cases: Value,
    notices: Vec<String>,
    /// Whether PyTorch's defaults let some step of it use TF32.
    allows_tf32: bool,
}

/// That makes a file a PyTorch reference, though it holds Triton kernels.
pub(in crate::workload) fn has_get_inputs(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("def get_inputs") || line.starts_with("get_inputs ="))
}

pub(super) fn read(parts: &mut Parts) -> Result<()> {
    let is_python = |code: &mut Code| match Language::of(&code.text) == &TRITON {
        true => has_get_inputs(&code.text),
        false => is_script(&code.text) || code.file.extension() == Some("py".as_ref()),
    };
    let script = parts.reference.take_if(is_python);
    ensure!(
        parts.config.fix.is_empty() || (script.is_some() && parts.brief.cases.is_none()),
        "--fix is for a workload that kopt derives from a PyTorch file, and this one is not\n\
         help: in its cases, give the scalar a range with the same `min` and `max`"
    );
    let Some(mut script) = script else {
        ensure!(parts.sources.allclose.is_none(), NO_PYTORCH);
        parts.problem_checks.push(check_without_pytorch);
        return Ok(());
    };
    ensure!(
        parts.may_run(&parts.sources.reference),
        "{} is Python, and would run with your rights\n{NAME_AN_INTERPRETER}",
        script.name()
    );
    ensure!(is_script(&script.text), "{}: it has no `get_inputs`\n{SEE_DOCS}", script.name());
    let imported;
    (script.text, imported) = bundle(&script.text, &script.file)?;
    if !imported.is_empty() {
        parts.notices.push(format!("the reference includes what it imports: {}", imported.join(", ")));
    }
    if parts.brief.cases.is_none() {
        derive(&script, parts)?;
    }
    if let Some(tolerance) = parts.sources.allclose {
        ensure!(
            tolerance > 0.0 && tolerance.is_finite(),
            "--allclose must be above 0\nhelp: KernelBench's is 1e-4"
        );
        let cases = parts.brief.cases.as_mut().and_then(|cases| cases.json.as_object_mut());
        let cases = cases.context("--allclose needs cases in the object form\nhelp: let kopt derive them")?;
        cases.insert("allclose".into(), tolerance.into());
    }
    parts.problem_checks.push(check);
    parts.brief.vendor = Some(Implementation::Torch { compiled: true });
    parts.brief.reference = Some(script.text);
    Ok(())
}

pub(super) fn follow_pytorchs_precision(parts: &mut Parts, allows_tf32: bool) {
    if allows_tf32 && !parts.config.states_precision {
        parts.config.settings.precision = Precision::Tf32Conv;
        parts.notices.push(TF32_NOTICE.into());
    }
}

/// Puts one request to the user's interpreter.
pub(super) fn ask(parts: &Parts, request: &Value) -> Result<Result<Value, ScriptError>> {
    let configured = parts.config.settings.python.clone().filter(|_| !parts.is_foreign());
    let python = parts.python.map(Into::into).or(configured).unwrap_or_else(default_python);
    Bridge::start(&python)?.ask(request, LIMIT, &CancellationToken::default())
}

/// Tensors that no fill describes are written to the temporary folder, and imported from there.
fn derive(script: &Code, parts: &mut Parts) -> Result<()> {
    let folder = parts.folder.path().to_owned();
    let request =
        json!({"command": "describe", "source": script.text, "folder": folder, "fix": parts.config.fix});
    let answer =
        ask(parts, &request)?.map_err(|reason| anyhow!("{}: {reason}\n{SEE_DOCS}", script.name()))?;
    let Derived { description, cases, notices, allows_tf32 } = serde_json::from_value(answer)?;
    parts.notices.extend(notices);
    follow_pytorchs_precision(parts, allows_tf32);
    parts.brief.cases = Some(CasesFile::import(cases, &folder.join("input_cases.json"), &mut parts.tensors)?);
    parts.config.description.get_or_insert(description);
    Ok(())
}

/// For cases that the user wrote or edited.
fn check(problem: Option<&Problem>) -> Result<()> {
    let problem = problem.context(
        "the cases of a PyTorch reference need a signature\nhelp: leave both out, and kopt derives them",
    )?;
    ensure!(
        problem.cases.iter().all(|case| case.timing.is_usual()),
        "PyTorch cannot be timed as a graph, so the comparison would be unfair\nhelp: remove `timing`, or give a CUDA reference"
    );
    Ok(())
}

fn check_without_pytorch(problem: Option<&Problem>) -> Result<()> {
    ensure!(problem.is_none_or(|problem| problem.allclose.is_none()), NO_PYTORCH);
    Ok(())
}
