//! A PyTorch file as the baseline of a workload whose reference is CUDA.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::spec::Plan;

use super::imports::bundle;
use crate::workload::code::Code;
use crate::workload::parts::Parts;
use crate::workload::paths::has_extension;

/// Its name in a built-in workload, and in a run.
pub(crate) const PYTHON_BASELINE: &str = "baseline.py";

pub(super) fn read(parts: &mut Parts) -> Result<()> {
    // With a plan, it is a kernel file in Triton.
    let is_python = |file: &mut PathBuf| {
        has_extension(file, "py") && !Code::read(file).is_ok_and(|code| Plan::has_launch(&code.text))
    };
    let Some(file) = built_in(parts).or_else(|| parts.config.baseline.take_if(is_python)) else {
        return Ok(());
    };
    parts.config.baseline = None;
    let name = file.display();
    ensure!(
        !parts.brief.has_script(),
        "{name}: a PyTorch reference is its own baseline\nhelp: give the faster file as --reference, and no --baseline"
    );
    if !parts.may_run(&parts.sources.baseline) {
        parts.notices.push(format!(
            "{name} is left out, since Python would run with your rights; if you trust it, add --python python3"
        ));
        return Ok(());
    }
    let text = Code::read(&file)?.text;
    ensure!(
        !text.trim().is_empty(),
        "{name} is empty\nhelp: give it a function `op` that takes the signature's inputs"
    );
    let (source, imported) = bundle(&text, &file)?;
    if !imported.is_empty() {
        parts.notices.push(format!("the baseline includes what it imports: {}", imported.join(", ")));
    }
    parts.brief.vendor = Some(Implementation::Script { source, compiled: true });
    parts.python_baseline = built_in(parts).is_none().then_some(file);
    Ok(())
}

/// A built-in's own file, once the user names an interpreter. Like its kernels, it fits only the built-in reference.
fn built_in(parts: &Parts) -> Option<PathBuf> {
    let is_wanted =
        parts.python.is_some() && parts.sources.baseline.is_none() && !parts.brief.library.is_empty();
    Some(parts.folder.path().join(PYTHON_BASELINE)).filter(|file| is_wanted && file.is_file())
}
