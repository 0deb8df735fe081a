//! A kernel file of the user's project, as the reference or the initial kernel.

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::lang::cuda::extract_reference;
use kopt_harness::lang::torch::is_script;
use kopt_harness::lang::{CUDA, Language};
use kopt_harness::spec::Plan;

use crate::workload::parts::Parts;
use crate::workload::paths::{folder_of, is_run};
use crate::workload::project::{bad_plan, within_limit};

pub(super) fn read(parts: &mut Parts) -> Result<()> {
    let Parts { reference, initial, project, notices, config, brief, left_out, .. } = parts;
    for code in reference.iter().chain(&*initial) {
        // The user's line numbers hold only until something is put into the file.
        Plan::check_syntax(&code.text).map_err(bad_plan).with_context(|| code.name())?;
    }
    // A run's reference was accepted when the run began, and must go on opening.
    let is_new = |file: &std::path::Path| brief.one_file || !is_run(folder_of(file));
    let mut others = Vec::from_iter(initial);
    match reference.as_mut() {
        Some(code) if is_new(&code.file) && Language::of(&code.text) == &CUDA => {
            let whole = project.join(&code.text, &code.file, notices)?;
            let extracted =
                extract_reference(&whole, &config.functions, brief.one_file).with_context(|| code.name())?;
            notices.extend(extracted.warnings);
            *left_out = extracted.left_out;
            code.text = within_limit(extracted.text, &code.file)?;
        }
        Some(code) if is_new(&code.file) => {
            code.text = project.import(&code.text, &code.file, Some(&config.functions), notices)?
        }
        other => {
            ensure!(
                config.functions.is_empty(),
                "--function names a kernel in a CUDA or Triton file of yours\nhelp: give that file with --source"
            );
            others.extend(other);
        }
    }
    for code in others {
        code.text = project.bundle(&code.text, &code.file, notices)?;
    }
    // Whatever reads as PyTorch code is run, and nobody has agreed to that for a kernel file.
    if let Some(code) = reference.as_ref().filter(|code| is_script(&code.text)) {
        bail!(
            "{}: a line of its device code reads as PyTorch's, and it has no `get_inputs`\n\
             help: remove or indent the line that imports torch",
            code.name()
        );
    }
    Ok(())
}
