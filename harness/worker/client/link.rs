//! The pipe to a supervisor, which may be a child of this process or at the far end of `ssh` or `srun`.

use std::fmt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use crate::support::cancel::{CancellationToken, unless_cancelled};
use crate::support::child::{Child, Kind, keyless};
use crate::support::process::this_program;
use crate::support::wire::MAX_LINE_BYTES;
use crate::worker::protocol::{Done, Envelope, Listener, NoGpu, Request, Response};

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
    /// Absent once the link is closed.
    stdin: Option<ChildStdin>,
    stdout: BufReader<ChildStdout>,
    next_id: u64,
    cancel: CancellationToken,
    pub(super) listener: Listener,
    /// How long the worker may send nothing, not even its heartbeat.
    pub(super) silence: Option<Duration>,
}

impl Link {
    pub(super) fn open(
        command_line: Option<&str>,
        cancel: &CancellationToken,
        listener: Listener,
    ) -> Result<Self> {
        let mut command = command_line.map_or_else(local, elsewhere)?;
        // A local worker survives a signal to kopt's process group, and then removes its files.
        let kind = if command_line.is_some() { Kind::Prompting } else { Kind::Worker };
        let spawned = Child::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), kind);
        let mut child = spawned
            .with_context(|| format!("cannot start the worker `{}`", command.get_program().display()))?;
        let (stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).context("the worker has no pipes")?;
        let (stdin, stdout) =
            (Some(ChildStdin::from_std(stdin)?), BufReader::new(ChildStdout::from_std(stdout)?));
        let name = command_line.map_or("the worker".into(), |line| format!("the worker `{line}`"));
        Ok(Self { child, name, stdin, stdout, next_id: 0, cancel: cancel.clone(), listener, silence: None })
    }

    pub(super) fn is_open(&self) -> bool {
        self.stdin.is_some()
    }

    pub(super) async fn request(&mut self, body: Request) -> Result<Done> {
        self.next_id += 1;
        let line = serde_json::to_string(&Envelope::new(self.next_id, body))? + "\n";
        let Self { stdin, stdout, listener, silence, cancel, .. } = self;
        // The answer is awaited meanwhile, since a frozen link would block the writing for ever.
        let write = async {
            if let Some(stdin) = stdin {
                // A worker that has died shows as the end of its output.
                let _ = stdin.write_all(line.as_bytes()).await.and(stdin.flush().await);
            }
            std::future::pending().await
        };
        let exchange = async {
            tokio::select! {
                answer = read_answer(stdout, self.next_id, listener, *silence) => answer,
                never = write => never,
            }
        };
        let loss = match unless_cancelled(cancel, exchange).await?? {
            Ok(done) => return Ok(done),
            Err(loss) => loss,
        };
        let status = self.close().map_or("no status".into(), |status| status.to_string());
        Err(LinkLost(match loss {
            Loss::Silent(seconds) => format!("{} has been silent for {seconds} s", self.name),
            Loss::Ended => format!("{} stopped without answering ({status})", self.name),
        })
        .into())
    }

    fn close(&mut self) -> Option<ExitStatus> {
        self.stdin = None;
        self.child.wait_for(EXIT_LIMIT);
        self.child.end()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

enum Loss {
    Silent(u64),
    Ended,
}

async fn read_answer(
    stdout: &mut BufReader<ChildStdout>,
    id: u64,
    listener: &Listener,
    silence: Option<Duration>,
) -> Result<Result<Done, Loss>> {
    loop {
        let (mut bytes, mut limited) = (Vec::new(), stdout.take(MAX_LINE_BYTES));
        tokio::select! {
            count = limited.read_until(b'\n', &mut bytes) => if count.unwrap_or(0) == 0 {
                return Ok(Err(Loss::Ended));
            },
            seconds = outlast(silence) => return Ok(Err(Loss::Silent(seconds))),
        }
        // Anything else is not ours: a login banner, say, which need not end its line.
        let line = String::from_utf8_lossy(&bytes);
        let ours = line.find(OPENING).and_then(|at| serde_json::from_str(&line[at..]).ok());
        let Some(envelope): Option<Envelope<serde_json::Value>> = ours else { continue };
        envelope.check("worker", "client")?;
        match serde_json::from_value(envelope.body)
            .context("cannot read the worker's answer; is it the same release of kopt?")?
        {
            Response::Update(update) => listener(update),
            Response::NoGpu(cause) => bail!(NoGpu(cause)),
            Response::Error(message) => bail!(message),
            Response::Done(done) if envelope.id == id => return Ok(Ok(*done)),
            Response::Done(_) => {}
        }
    }
}

/// Counts second by second, so that time for which this process was suspended does not count.
async fn outlast(limit: Option<Duration>) -> u64 {
    let Some(seconds) = limit.map(|limit| limit.as_secs_f64().ceil() as u64) else {
        return std::future::pending().await;
    };
    for _ in 0..seconds {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    seconds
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
