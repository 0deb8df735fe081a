//! Runs a module of `python/` in a confined process, with the Python that has Triton.

use std::path::{Path, PathBuf};
use std::process::ChildStdin;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::Installation;
use crate::support::child::Child;
use crate::support::confine::Policy;
use crate::support::process;
use crate::support::wire::{lines, send};

static MODULES: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/triton/python");

/// It answers each line of JSON with another, and ends when this is dropped.
pub struct Script {
    child: Child,
    stderr: Option<JoinHandle<Vec<u8>>>,
    stdin: ChildStdin,
    lines: Receiver<Vec<u8>>,
    _folder: TempDir,
}

/// After either, the script is of no more use.
#[derive(Debug)]
pub enum Unanswered {
    Timeout,
    /// With its last words.
    Stopped(String),
}

impl Script {
    /// `module` is named as for `python -m`. Beyond Python's own files, it can reach `shared`, and a
    /// temporary folder in `parent`. A worker exits without dropping anything, so there that is its own folder.
    pub fn start(installation: &Installation, module: &str, parent: &Path, shared: &[&Path]) -> Result<Self> {
        let folder = tempfile::tempdir_in(parent).context("cannot make a temporary folder; check TMPDIR")?;
        let [modules, temporary] = ["modules", "temporary"].map(|name| folder.path().join(name));
        [&modules, &temporary]
            .into_iter()
            .try_for_each(std::fs::create_dir)
            .and_then(|()| MODULES.extract(&modules))
            .context("cannot unpack kopt's Python; check TMPDIR")?;
        let policy = Policy {
            read: [installation.readable(), vec![modules.clone()]].concat(),
            write: shared.iter().map(PathBuf::from).chain([temporary.clone()]).collect(),
            spawn: true,
        };
        let mut command =
            process::confined(policy, &installation.python, &["-S", "-B", "-X", "utf8", "-m", module])?;
        command
            .current_dir(modules)
            .envs(&installation.tools)
            .env("TMPDIR", &temporary)
            .env("HOME", &temporary);
        command.env("PYTHONPATH", std::env::join_paths(&installation.packages)?).env("PYTHONHASHSEED", "0");

        let mut child = process::spawn(command)?;
        let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("Python has no pipes")?;
        let stderr = Some(process::collect(child.stderr.take(), 4096));
        Ok(Self { child, stderr, stdin, lines: lines(stdout, || {}), _folder: folder })
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        limit: Duration,
    ) -> Result<T, Unanswered> {
        // One that has died shows as the end of its output.
        let _ = send(&mut self.stdin, request);
        match self.lines.recv_timeout(limit) {
            Ok(line) => serde_json::from_slice(&line)
                .map_err(|error| Unanswered::Stopped(format!("its answer cannot be read: {error}"))),
            Err(RecvTimeoutError::Timeout) => Err(Unanswered::Timeout),
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.child.wait_for(Duration::from_secs(2)).map(|status| status.to_string());
                self.child.end();
                let words = self.stderr.take().and_then(|stderr| stderr.join().ok()).unwrap_or_default();
                let words = String::from_utf8_lossy(&words);
                Err(Unanswered::Stopped(format!("{}. {}", status.unwrap_or_default(), words.trim())))
            }
        }
    }
}
