//! The caller's end of a worker.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::process::{is_secret, this_program};
use super::protocol::{
    Answer, Envelope, Job, Machine, News, Options, Request, Response, VERSION, lines, send,
};
use crate::cancel::Cancel;
use crate::check::{Blame, Concern, Severity, Task};
use crate::evaluation::{Evaluation, Failure};
use crate::measure::Comparison;

const POLL: Duration = Duration::from_millis(50);
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const PART_BYTES: u64 = 4 << 20;

struct Link {
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<Vec<u8>>,
    next_id: u64,
    cancel: Cancel,
    listener: Box<dyn Fn(News)>,
}

type Reply = (Result<Answer, Failure>, Vec<String>);

impl Link {
    fn request(&mut self, body: Request) -> Result<Reply> {
        self.next_id += 1;
        if let Some(stdin) = &mut self.stdin {
            // A worker that has died shows as the end of its output.
            let _ = send(stdin, &Envelope { kopt_protocol: VERSION, id: self.next_id, body });
        }
        loop {
            let line = self.lines.recv_timeout(POLL);
            self.cancel.check()?;
            let line = match line {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(self.obituary()),
            };
            // Anything else is not ours: a login banner, say, when the worker is behind ssh.
            let Ok(Envelope::<serde_json::Value> { id, body, .. }) = serde_json::from_slice(&line) else {
                continue;
            };
            match serde_json::from_value(body)
                .context("cannot read the worker's answer; is it the same release of kopt?")?
            {
                Response::News(news) => (self.listener)(news),
                Response::Error(message) => bail!(message),
                Response::Done { result, warnings } if id == self.next_id => return Ok((result, warnings)),
                Response::Done { .. } => {}
            }
        }
    }

    fn obituary(&mut self) -> anyhow::Error {
        let status = self.close().map_or_else(|error| error.to_string(), |status| status.to_string());
        anyhow!(
            "the worker stopped without answering ({status})\n\
             help: check that memory did not run out, and that any --worker-command still reaches its host"
        )
    }

    fn close(&mut self) -> std::io::Result<ExitStatus> {
        self.stdin = None;
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < EXIT_LIMIT {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.child.kill();
        self.child.wait()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

pub struct Worker {
    link: Link,
    machine: Machine,
    task: Option<Task>,
}

fn unexpected() -> anyhow::Error {
    anyhow!("the worker answered another question")
}

impl Worker {
    /// `command_line` must run `kopt worker` somewhere. Without one, the worker is a child of this process.
    pub fn start(
        command_line: Option<&str>,
        options: Options,
        cancel: &Cancel,
        listener: Box<dyn Fn(News)>,
    ) -> Result<Self> {
        let mut command = match command_line {
            Some(line) => {
                let words = shlex::split(line).unwrap_or_default();
                let (program, arguments) =
                    words.split_first().context("--worker-command is empty, or has an unclosed quote")?;
                let mut command = Command::new(program);
                command.args(arguments);
                command
            }
            None => local()?,
        };
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_secret(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned
            .with_context(|| format!("cannot start the worker `{}`", command.get_program().display()))?;
        let lines = lines(child.stdout.take().context("the worker has no output")?, || {});
        let mut link =
            Link { stdin: child.stdin.take(), child, lines, next_id: 0, cancel: cancel.clone(), listener };
        let (Ok(Answer::Started(machine)), _) = link.request(Request::Start(options))? else {
            return Err(unexpected());
        };
        Ok(Self { link, machine: *machine, task: None })
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    /// Sends a tensor's raw bytes, which must come before a task that names them.
    pub fn put(&mut self, hash: &str, file: &Path) -> Result<()> {
        let unreadable = || format!("cannot read {}", file.display());
        let (source, mut offset) = (File::open(file).with_context(unreadable)?, 0);
        loop {
            let mut bytes = Vec::new();
            let count = (&source).take(PART_BYTES).read_to_end(&mut bytes).with_context(unreadable)? as u64;
            drop(self.link.request(Request::Put { hash: hash.into(), offset, bytes })?);
            offset += count;
            if count < PART_BYTES {
                return Ok(());
            }
        }
    }

    /// Makes `task` the one that kernels are judged against, and returns what is wrong with it.
    pub fn open(&mut self, task: Task) -> Result<Vec<Concern>> {
        let (result, _) = self.link.request(Request::Open(Box::new(task.clone())))?;
        self.task = Some(task);
        match result {
            Ok(Answer::Concerns(concerns)) => Ok(concerns),
            Ok(_) => Err(unexpected()),
            Err(Failure { rejection, .. }) => {
                let text =
                    format!("the reference cannot be used ({}): {}", rejection.verdict, rejection.reason);
                Ok(vec![Concern { severity: Severity::Fatal, blame: Blame::Reference, text }])
            }
        }
    }

    /// Checks 1 to 3.
    pub fn check(&mut self, source: &str) -> Result<Evaluation> {
        let (result, warnings) = self.link.request(Request::Run(Job::Check(source.into())))?;
        let result = match result {
            Ok(Answer::Measured(measured)) => Ok(measured),
            Ok(_) => return Err(unexpected()),
            Err(failure) => Err(failure),
        };
        let task = self.task.as_ref().context("no workload is open")?;
        let mut evaluation = Evaluation::new(&task.problem, task.seed, self.machine.device.emulated, result);
        evaluation.warnings.extend(warnings);
        Ok(evaluation)
    }

    /// Check 4, for a kernel that is correct so far. It does nothing to any other.
    pub fn probe(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<()> {
        if evaluation.score().is_some() {
            match self.link.request(Request::Run(Job::Probe(source.into())))?.0 {
                Ok(Answer::Probed(probed)) => evaluation.add_probes(probed),
                Ok(_) => return Err(unexpected()),
                Err(failure) => evaluation.fail(failure),
            }
        }
        Ok(())
    }

    /// Check 5: a fresh, interleaved measurement of the first kernel against the others, with any warnings.
    pub fn compare(&mut self, sources: &[&str]) -> Result<Result<(Comparison, Vec<String>), Failure>> {
        let sources = sources.iter().map(|source| source.to_string()).collect();
        match self.link.request(Request::Run(Job::Compare(sources)))? {
            (Ok(Answer::Compared(comparison)), warnings) => Ok(Ok((comparison, warnings))),
            (Ok(_), _) => Err(unexpected()),
            (Err(failure), _) => Ok(Err(failure)),
        }
    }
}

/// In its own process group, so that it survives to clean up after a client whose group is killed.
fn local() -> Result<Command> {
    let mut command = Command::new(this_program()?);
    command.arg("worker");
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    Ok(command)
}
