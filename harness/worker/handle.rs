//! The supervisor's end of a runner.

use std::path::Path;
use std::process::ChildStdin;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use super::process::{self, Owned};
use super::protocol::{ToRunner, lines, send};

pub(super) struct Runner {
    process: Owned,
    stdin: ChildStdin,
    pub(super) lines: Receiver<Vec<u8>>,
    stderr: JoinHandle<Vec<u8>>,
    pub(super) knows_task: bool,
}

impl Runner {
    pub(super) fn spawn(gpu: Option<u32>, blobs: &Path) -> Result<Self> {
        let mut command = process::kopt_as("runner")?;
        if gpu.is_none() {
            command.env_clear();
        }
        let mut process = Owned::spawn(command)?;
        let (stdin, stdout) =
            process.0.stdin.take().zip(process.0.stdout.take()).context("the runner has no pipes")?;
        let stderr = process::collect(process.0.stderr.take(), 2048);
        let mut runner = Self { process, stdin, lines: lines(stdout, || {}), stderr, knows_task: false };
        runner.tell(&ToRunner::Start { gpu, blobs: blobs.into() });
        Ok(runner)
    }

    /// A runner that has died shows as the end of its output.
    pub(super) fn tell(&mut self, message: &ToRunner) {
        let _ = send(&mut self.stdin, message);
    }

    /// Whether it was killed from outside, as by a user or for lack of memory.
    pub(super) fn was_killed(&mut self) -> bool {
        self.process.wait_for(Duration::from_secs(2)).is_some_and(process::is_kill)
    }

    /// How it ended, with its last words.
    pub(super) fn obituary(mut self) -> String {
        let status = self
            .process
            .wait_for(Duration::from_secs(2))
            .map_or("it sent garbage".into(), |status| status.to_string());
        drop(self.process);
        format!("({status}) {}", String::from_utf8_lossy(&self.stderr.join().unwrap_or_default()).trim())
    }
}
