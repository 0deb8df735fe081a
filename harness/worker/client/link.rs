//! The pipe to a supervisor, which may be a child of this process or at the far end of `ssh` or `srun`.

use std::fmt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::support::cancel::Cancel;
use crate::support::child::{Child, Kind, keyless};
use crate::support::process::this_program;
use crate::support::wire::{lines, send};
use crate::worker::protocol::{Done, Envelope, Listener, Request, Response};

const POLL: Duration = Duration::from_millis(50);
const EXIT_LIMIT: Duration = Duration::from_secs(4);
const OPENING: &str = "{\"kopt_protocol\"";

/// The worker went away. That says nothing of the kernel that it was given.
#[derive(Debug)]
pub struct LinkLost(String);

impl fmt::Display for LinkLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}\nhelp: check that memory did not run out, and that any --worker-command reaches its host and runs `kopt worker`; a run keeps its command until you give another",
            self.0
        )
    }
}

impl std::error::Error for LinkLost {}

pub(super) struct Link {
    child: Child,
    /// For messages.
    name: String,
    /// A thread does the writing, which a frozen link would block for ever. Absent once the link is closed.
    requests: Option<Sender<Envelope<Request>>>,
    lines: Receiver<Vec<u8>>,
    next_id: u64,
    cancel: Cancel,
    pub(super) listener: Listener,
    /// How long the worker may send nothing, not even its heartbeat.
    pub(super) silence: Option<Duration>,
}

impl Link {
    pub(super) fn open(command_line: Option<&str>, cancel: &Cancel, listener: Listener) -> Result<Self> {
        let mut command = command_line.map_or_else(local, elsewhere)?;
        // A local worker survives a signal to kopt's process group, and then removes its files.
        let kind = if command_line.is_some() { Kind::Prompting } else { Kind::Worker };
        let spawned = Child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), kind);
        let mut child = spawned
            .with_context(|| format!("cannot start the worker `{}`", command.get_program().display()))?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).context("the worker has no pipes")?;
        let (requests, queue) = channel();
        // A worker that has died shows as the end of its output.
        std::thread::spawn(move || queue.into_iter().try_for_each(|request| send(&mut stdin, &request)));
        let (requests, lines, cancel) = (Some(requests), lines(stdout, || {}), cancel.clone());
        let name = command_line.map_or("the worker".into(), |line| format!("the worker `{line}`"));
        Ok(Self { child, name, requests, lines, next_id: 0, cancel, listener, silence: None })
    }

    pub(super) fn is_open(&self) -> bool {
        self.requests.is_some()
    }

    pub(super) fn request(&mut self, body: Request) -> Result<Done> {
        self.next_id += 1;
        self.requests
            .iter()
            .zip([body])
            .for_each(|(queue, body)| drop(queue.send(Envelope::new(self.next_id, body))));
        loop {
            let line = self.next_line()?;
            // Anything else is not ours: a login banner, say, which need not end its line.
            let ours = line.find(OPENING).and_then(|at| serde_json::from_str(&line[at..]).ok());
            let Some(envelope): Option<Envelope<serde_json::Value>> = ours else { continue };
            envelope.check("worker", "client")?;
            match serde_json::from_value(envelope.body)
                .context("cannot read the worker's answer; is it the same release of kopt?")?
            {
                Response::Update(update) => (self.listener)(update),
                Response::Error(message) => bail!(message),
                Response::Done(done) if envelope.id == self.next_id => return Ok(*done),
                Response::Done(_) => {}
            }
        }
    }

    /// Silence is counted in polls, so that time for which this machine slept does not count.
    fn next_line(&mut self) -> Result<String> {
        let mut silent = Duration::ZERO;
        loop {
            let line = self.lines.recv_timeout(POLL);
            self.cancel.check()?;
            silent += POLL;
            let lost = match line {
                Ok(line) => return Ok(String::from_utf8_lossy(&line).into()),
                Err(RecvTimeoutError::Timeout) if self.silence.is_none_or(|limit| silent < limit) => continue,
                Err(RecvTimeoutError::Timeout) => {
                    let _ = self.close();
                    format!("{} has been silent for {} s", self.name, silent.as_secs())
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.close().map_or("no status".into(), |status| status.to_string());
                    format!("{} stopped without answering ({status})", self.name)
                }
            };
            return Err(LinkLost(lost).into());
        }
    }

    fn close(&mut self) -> Option<ExitStatus> {
        self.requests = None;
        self.child.wait_for(EXIT_LIMIT);
        self.child.end()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

fn local() -> Result<Command> {
    let mut command = keyless(this_program()?);
    command.arg("worker");
    Ok(command)
}

fn elsewhere(line: &str) -> Result<Command> {
    let words = shlex::split(line).unwrap_or_default();
    let (program, arguments) =
        words.split_first().context("--worker-command is empty, or has an unclosed quote")?;
    let mut command = keyless(program);
    command.args(arguments);
    Ok(command)
}
