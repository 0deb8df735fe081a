//! Finds the Python that has Triton. Nothing looks for it until a Triton file needs it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::lang::torch::default_python;
use crate::support::child::keyless;
use crate::support::python_env::PythonEnv;
use crate::support::temp_folder::TempFolder;
use crate::support::{confine, process};

/// The releases whose launcher `convention.py` follows.
const KNOWN_RELEASES: [&str; 4] = ["3.6", "3.7", "3.8", "3.9"];
const LIMIT: Duration = Duration::from_secs(60);
const HELP: &str = "help: pip install 'triton==3.6.*', or give --python an interpreter that has Triton";
const NO_PYTHON: &str = "help: give --python the path of an interpreter that has Triton";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Installation {
    /// The interpreter itself, past any wrapper.
    pub python: PathBuf,
    pub version: String,
    /// The folders that hold Triton, NumPy and PyTorch, as far as it has them.
    pub(super) packages: Vec<PathBuf>,
    /// The variables by which the user names Triton's tools.
    pub(super) tools: BTreeMap<String, PathBuf>,
    /// Its standard library, its shared libraries and those tools.
    own: Vec<PathBuf>,
}

impl Installation {
    /// In `python`, or with none in the environment that pip installed kopt into, or else on `PATH`.
    pub fn find(python: Option<&str>) -> Result<Self> {
        let own = || PythonEnv::own()?.interpreter_for("triton")?.into_os_string().into_string().ok();
        let python = python.map(Into::into).or_else(own).unwrap_or_else(default_python);
        let folder = TempFolder::private()?;
        // As a file, so that nothing is imported from the current folder.
        let script = folder.path().join("locate.py");
        std::fs::write(&script, include_str!("python/locate.py"))
            .context("cannot write a file; check TMPDIR")?;
        let mut command = keyless(&python);
        command.arg(script);
        let ended = process::run(command, Vec::new(), LIMIT)
            .map_err(|error| anyhow!("a Triton file needs Python: {error:#}\n{NO_PYTHON}"))?;
        // A wrapper script may greet first.
        let answer =
            ended.stdout.split(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice(line).ok());
        let answer: Option<Self> =
            answer.with_context(|| format!("`{python}` did not run. {}\n{NO_PYTHON}", ended.stderr))?;
        let found = answer.with_context(|| format!("`{python}` has no Triton\n{HELP}"))?;
        ensure!(
            KNOWN_RELEASES.iter().any(|release| found.version.starts_with(&format!("{release}."))),
            "`{python}` has Triton {}, and kopt knows only {}: a kernel's hidden arguments differ between releases\n{HELP}",
            found.version,
            KNOWN_RELEASES.join(", ")
        );
        Ok(found)
    }

    pub fn describe(&self) -> String {
        format!("Triton {} in {}", self.version, self.python.display())
    }

    /// What a process must be able to read, to run it.
    pub(super) fn readable(&self) -> Vec<PathBuf> {
        let loaded = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let loaded = std::env::split_paths(&loaded).filter(|folder| folder.is_absolute()).collect();
        [self.packages.clone(), self.own.clone(), confine::system_libraries(), loaded].concat()
    }
}
