//! Makes a kernel file of a user's own Triton file, with its launchers and its `@triton.autotune`.
//!
//! The Python in `python/` reads the file as a syntax tree, and runs none of it.

mod narrow;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

use crate::lang::TRITON;
use crate::lang::torch::{default_python, is_script};
use crate::spec::Plan;
use crate::support::child::keyless;
use crate::support::process;
use crate::support::temp_folder::TempFolder;
pub use narrow::narrow_to_plan;

static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/triton/import/python");

const LIMIT: Duration = Duration::from_secs(60);
const HELP: &str = "help: reading a Triton file that has a launcher or no plan needs Python 3.9 or later; name one with --python";

#[derive(Serialize)]
pub struct OwnFile<'a> {
    pub file: &'a Path,
    pub text: &'a str,
    /// Where its imports are looked for, besides its own package.
    pub folders: &'a [PathBuf],
    /// The kernels that are meant, or their launchers. A plan's launch lines come first.
    pub functions: &'a [String],
    /// Whether it is to define what is right.
    pub is_reference: bool,
}

#[derive(Default, Deserialize)]
pub struct Imported {
    /// Without a plan, its launchers and configurations are comments for whoever writes one.
    pub text: String,
    pub notices: Vec<String>,
    /// The project's other files that were read for it.
    pub files: Vec<PathBuf>,
}

impl OwnFile<'_> {
    /// A file with a plan and nothing to cut stays as it is, and the compiler judges it.
    pub fn import(&self, python: Option<&str>) -> Result<Imported> {
        let is_planned = Plan::has_launch(self.text);
        // Nothing in a kernel calls what it has just indexed, as `kernel[grid](x)` does.
        let has_launcher = (TRITON.without_comments)(self.text).contains("](");
        let may_stay = is_planned && !has_launcher && !(self.is_reference && is_script(self.text));
        let mut request = serde_json::to_value(self)?;
        request["launched"] = serde_json::to_value(narrow::launched(self.text))?;
        request["may_stay"] = may_stay.into();
        let answer = match ask(python, &request) {
            // For such a file, only the worker's machine needs a Python.
            Err(_) if may_stay => None,
            answer => answer?.map_err(anyhow::Error::msg)?,
        };
        let Some(mut imported) = answer else {
            return Ok(Imported { text: self.text.into(), ..Imported::default() });
        };
        if is_planned {
            imported.text = narrow_to_plan(&imported.text);
        }
        Ok(imported)
    }
}

/// A refusal, or the file's device code unless the file stays as it is.
type Answer = Result<Option<Imported>, String>;

fn ask(python: Option<&str>, request: &serde_json::Value) -> Result<Answer> {
    let package = TempFolder::private()?;
    PACKAGE.extract(package.path()).context("cannot unpack kopt's Python package; check TMPDIR")?;
    // The one that the user named may be on a worker's machine, and any will do here.
    let python = python.filter(|named| which::which(named).is_ok()).map_or_else(default_python, Into::into);
    let mut command = keyless(&python);
    command.args(["-I", "-S"]).arg(package.path());
    let ended = process::run(command, serde_json::to_vec(request)?, LIMIT)
        .map_err(|error| anyhow!("{error:#}\n{HELP}"))?;
    ensure!(
        ended.status.is_some(),
        "reading it took over a minute\nhelp: move the kernels to a file of their own"
    );
    let last = ended.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(last)
        .map_err(|_| anyhow!("`{python}` could not read it. {}\n{HELP}", ended.stderr))
}
