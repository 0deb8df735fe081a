//! The files of a run's workload, which a user may review and edit.

use std::path::Path;

use anyhow::{Result, ensure};
use kopt_harness::spec::{MAX_SOURCE_BYTES, Problem};

use crate::journal::Run;
use crate::support::{parse_json, read_text, write_atomically};
use crate::workload::Frozen;

/// Only where they are missing, since a user who reviews a draft may edit them.
pub(super) fn write_workload(run: &Run, frozen: &Frozen) -> Result<()> {
    let cases = serde_json::to_string_pretty(&frozen.problem)? + "\n";
    for (name, text) in [
        ("input_cases.json", &cases),
        (frozen.reference_file(), &frozen.reference),
        ("initial.cu", &frozen.initial),
    ] {
        if !run.dir.join(name).exists() {
            write_atomically(&run.dir.join(name), text.as_bytes())?;
        }
    }
    Ok(())
}

type IsSame<'a> = &'a dyn Fn(&str) -> bool;

/// A resumed run would ignore edits to its workload, so it says so instead.
pub(crate) fn check_unedited(run: &Run) -> Result<()> {
    let Some(frozen) = &run.state().frozen else { return Ok(()) };
    let same_cases = |text: &str| {
        parse_json(text, Path::new(""))
            .ok()
            .and_then(|json| serde_json::from_value::<Problem>(json).ok())
            .as_ref()
            == Some(&frozen.problem)
    };
    let tests: [(&str, IsSame); 3] = [
        ("input_cases.json", &same_cases),
        (frozen.reference_file(), &|text| text.trim() == frozen.reference.trim()),
        ("initial.cu", &|text| text.trim() == frozen.initial.trim()),
    ];
    let flag = if run.state().candidates.len() > 1 { "--from" } else { "--workload" };
    for (name, same) in tests {
        let path = run.dir.join(name);
        // An empty file is what a power cut leaves, not an edit.
        if path.metadata().is_ok_and(|found| found.len() == 0) {
            std::fs::remove_file(&path)?;
        }
        ensure!(
            !path.exists() || same(&read_text(&path, 16 * MAX_SOURCE_BYTES as u64)?),
            "{} was edited, but a run's workload is frozen\nhelp: start a new run from the edit with `kopt {flag} {}`, or delete the file to resume without it",
            path.display(),
            run.dir.display()
        );
    }
    Ok(())
}
