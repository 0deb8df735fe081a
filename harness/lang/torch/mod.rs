//! The way to PyTorch: a Python package in this binary, which the user's own interpreter runs.

mod request;

use std::fmt;
use std::io::Write;
use std::process::ChildStdin;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::support::cancel::CancellationToken;
use crate::support::child::{Child, keyless};
use crate::support::process;
use crate::support::python_env::PythonEnv;
use crate::support::temp_folder::TempFolder;
use crate::support::wire::lines;

pub(crate) use request::{Command, Passed, Place, TorchAnswer, TorchRequest};

static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/torch/python");

macro_rules! bridge_files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("python/kopt_bridge/", $name)))),*] };
}

/// The part of the package that calls a reference with a signature's tensors: each file's name and text.
pub const STANDALONE: &[(&str, &str)] = bridge_files!(
    "__init__.py",
    "arguments.py",
    "operation.py",
    "recurrent.py",
    "script.py",
    "source.py",
    "standalone.py"
);

const POLL: Duration = Duration::from_millis(50);
const HELP: &str = "help: give --python an interpreter that has PyTorch";

/// Whether a reference is Python and not CUDA. No line of CUDA can start as these do.
pub fn is_script(source: &str) -> bool {
    let starts = ["def get_inputs", "get_inputs =", "import torch", "from torch"];
    source.lines().any(|line| starts.iter().any(|start| line.starts_with(start)))
}

/// That of the environment that pip installed kopt into, or else the one on `PATH`.
pub fn default_python() -> String {
    let own =
        PythonEnv::own().and_then(|own| own.interpreter_for("torch")?.into_os_string().into_string().ok());
    own.unwrap_or_else(|| if which::which("python3").is_ok() { "python3" } else { "python" }.into())
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Response {
    Done(Value),
    Unusable(String),
    #[serde(untagged)]
    Failed(ScriptError),
}

/// Why the user's Python file gave no answer.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptError {
    Failed(String),
    /// It failed on the card, whose context this interpreter can no longer use.
    Poisoned(String),
    /// The interpreter cannot open the GPU memory that it was given.
    Unshared(String),
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(reason) | Self::Poisoned(reason) | Self::Unshared(reason)) = self;
        f.write_str(reason)
    }
}

/// A running interpreter. It ends when this is dropped.
pub struct Bridge {
    python: String,
    process: Option<(Child, JoinHandle<Vec<u8>>)>,
    stdin: ChildStdin,
    lines: Receiver<Vec<u8>>,
    _package: TempFolder,
}

impl Bridge {
    pub fn start(python: &str) -> Result<Self> {
        let package = TempFolder::private()?;
        PACKAGE.extract(package.path()).context("cannot unpack kopt's Python package; check TMPDIR")?;
        let mut command = keyless(python);
        command.arg(package.path());

        let mut child = process::spawn(command).map_err(|error| anyhow!("{error:#}\n{HELP}"))?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("Python has no pipes")?;
        let stderr = process::collect(child.stderr.take(), 2048);
        Ok(Self {
            python: python.into(),
            process: Some((child, stderr)),
            stdin,
            lines: lines(stdout, || {}),
            _package: package,
        })
    }

    /// The inner error is the fault of the user's Python file. After an outer one, this bridge is of no more use.
    pub fn ask(
        &mut self,
        request: &impl Serialize,
        limit: Duration,
        cancel: &CancellationToken,
    ) -> Result<Result<Value, ScriptError>> {
        // An interpreter that has died shows as the end of its output.
        let _ = writeln!(self.stdin, "{}", serde_json::to_string(request)?);
        let start = Instant::now();
        loop {
            match self.lines.recv_timeout(POLL).map(|line| serde_json::from_slice(&line)) {
                Ok(Ok(Response::Done(value))) => return Ok(Ok(value)),
                Ok(Ok(Response::Failed(reason))) => return Ok(Err(reason)),
                Ok(Ok(Response::Unusable(reason))) => {
                    bail!("`{}` will not do: {reason}\n{HELP}", self.python)
                }
                // A wrapper script's greeting, say.
                Ok(Err(_)) => {}
                Err(RecvTimeoutError::Timeout) if start.elapsed() < limit => {
                    crate::support::cancel::check(cancel)?
                }
                Err(RecvTimeoutError::Timeout) => {
                    bail!(
                        "PyTorch gave no answer in {} s\nhelp: use smaller inputs, or raise --timeout",
                        limit.as_secs()
                    )
                }
                Err(RecvTimeoutError::Disconnected) => bail!(self.describe_exit()),
            }
        }
    }

    fn describe_exit(&mut self) -> String {
        let Some((mut child, stderr)) = self.process.take() else { return "Python has stopped".into() };
        let status =
            child.wait_for(Duration::from_secs(2)).map(|status| format!(" ({status})")).unwrap_or_default();
        drop(child);
        let words = String::from_utf8_lossy(&stderr.join().unwrap_or_default()).trim().to_owned();
        format!("`{}` stopped{status}. {words}\n{HELP}, and check that memory did not run out", self.python)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_failure_is_read_as_its_type() {
        let read = |kind: &str| serde_json::from_str(&format!("{{\"{kind}\": \"why\"}}")).unwrap();
        assert!(matches!(read("failed"), Response::Failed(ScriptError::Failed(_))));
        assert!(matches!(read("poisoned"), Response::Failed(ScriptError::Poisoned(_))));
        assert!(matches!(read("unshared"), Response::Failed(ScriptError::Unshared(_))));
    }
}
