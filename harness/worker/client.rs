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
    Answer, Done, Envelope, Job, Machine, News, Options, Request, Response, VERSION, lines, send,
};
use crate::cancel::Cancel;
use crate::check::{Blame, Concern, Entrant, Severity, Task};
use crate::evaluation::{Evaluation, Failure};
use crate::measure::{Comparison, Yardsticks};
use crate::tune::Sweep;

const POLL: Duration = Duration::from_millis(50);
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const PART_BYTES: u64 = 4 << 20;
const SUSPECT: &str = "a time is under half of what the card needs for the workload's bytes or `flops`, yet the kernel passed the \
                       hidden probes; check that the operation really needs all of its inputs, and that `flops` is right";

struct Link {
    child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<Vec<u8>>,
    next_id: u64,
    cancel: Cancel,
    listener: Box<dyn Fn(News)>,
}

impl Link {
    fn request(&mut self, body: Request) -> Result<Done> {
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
                Response::Done(done) if id == self.next_id => return Ok(*done),
                Response::Done(_) => {}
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
    yardsticks: Option<Yardsticks>,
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
        let Ok(Answer::Started(machine)) = link.request(Request::Start(options))?.result else {
            return Err(unexpected());
        };
        Ok(Self { link, machine: *machine, task: None, yardsticks: None })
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
        let result = self.link.request(Request::Open(Box::new(task.clone())))?.result;
        (self.task, self.yardsticks) = (Some(task), None);
        match result {
            Ok(Answer::Concerns(concerns)) => Ok(concerns),
            Ok(_) => Err(unexpected()),
            Err(Failure { rejection, .. }) => {
                let reason = rejection.reason.replace("kernel.cu", "reference.cu");
                let help = if reason.contains("help:") { "" } else { "\nhelp: correct the reference kernel" };
                let text = format!(
                    "the reference cannot be used ({}): {}{help}",
                    rejection.verdict,
                    reason.trim_end()
                );
                Ok(vec![Concern { severity: Severity::Fatal, blame: Blame::Reference, text }])
            }
        }
    }

    fn run(&mut self, job: Job) -> Result<Done> {
        self.link.request(Request::Run(job))
    }

    pub(super) fn open_task(&self) -> Result<&Task> {
        self.task.as_ref().context("no workload is open")
    }

    /// Measures the card's ceilings, each case's transfers and the vendor baseline. The emulator has none.
    pub fn measure_yardsticks(&mut self, vendor: Option<&Entrant>) -> Result<Option<Yardsticks>> {
        if self.machine.device.emulated {
            return Ok(None);
        }
        let ceilings = match self.run(Job::Ceilings)?.result {
            Ok(Answer::Ceilings(ceilings)) => ceilings,
            Ok(_) => return Err(unexpected()),
            Err(failure) => bail!("cannot measure the GPU's ceilings: {}", failure.rejection.reason),
        };
        let Ok(Answer::Transfers(transfers)) = self.run(Job::Transfers)?.result else {
            return Err(unexpected());
        };
        let mut yardsticks = Yardsticks { ceilings, transfers, vendor_ms: Vec::new(), warnings: Vec::new() };
        match vendor.map(|vendor| self.run(Job::Vendor(vendor.clone()))).transpose()?.map(|done| done.result)
        {
            None => {}
            Some(Ok(Answer::Times(times))) => yardsticks.vendor_ms = times,
            Some(Ok(_)) => return Err(unexpected()),
            Some(Err(Failure { rejection, .. })) => yardsticks
                .warnings
                .push(format!("the baseline is left out ({}): {}", rejection.verdict, rejection.reason)),
        }
        Ok(Some(yardsticks))
    }

    /// Later evaluations of the open workload are set against these.
    pub fn use_yardsticks(&mut self, yardsticks: Option<Yardsticks>) {
        self.yardsticks = yardsticks;
    }

    /// Checks 1 to 3.
    pub fn check(&mut self, source: &str) -> Result<Evaluation> {
        Ok(self.check_with_failure(source)?.0)
    }

    pub(super) fn check_with_failure(&mut self, source: &str) -> Result<(Evaluation, Option<Failure>)> {
        let Done { result, warnings, spent } = self.run(Job::Check(source.into()))?;
        let result = match result {
            Ok(Answer::Measured(measured)) => Ok(measured),
            Ok(_) => return Err(unexpected()),
            Err(failure) => Err(failure),
        };
        let (task, failure) = (self.open_task()?, result.as_ref().err().cloned());
        let mut evaluation = Evaluation::new(&task.problem, task.seed, self.machine.device.emulated, result);
        evaluation.warnings.extend(warnings);
        evaluation.check_seconds = spent;
        self.yardsticks.iter().try_for_each(|yardsticks| evaluation.set_against(yardsticks, task))?;
        Ok((evaluation, failure))
    }

    /// Check 4, for a kernel that is correct so far. It does nothing to any other.
    pub fn probe(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<Option<Failure>> {
        if evaluation.score().is_none() {
            return Ok(None);
        }
        let done = self.run(Job::Probe(source.into()))?;
        evaluation.probe_seconds = done.spent;
        match done.result {
            Ok(Answer::Probed(probed)) => evaluation.add_probes(probed),
            Ok(_) => return Err(unexpected()),
            Err(failure) => {
                evaluation.fail(failure.clone());
                return Ok(Some(failure));
            }
        }
        if evaluation.suspect() {
            evaluation.warnings.push(SUSPECT.into());
        }
        Ok(None)
    }

    /// `None` where there is nothing to measure: on the emulator, or for an invalid plan.
    pub fn tune(&mut self, source: &str, seconds: f64) -> Result<Option<Sweep>> {
        if self.machine.device.emulated || seconds <= 0.0 {
            return Ok(None);
        }
        let Ok(Answer::Swept(sweep)) =
            self.link.request(Request::Tune { source: source.into(), seconds })?.result
        else {
            return Err(unexpected());
        };
        Ok(sweep.map(|sweep| *sweep))
    }

    /// Check 5: a fresh, interleaved measurement of the first entrant against the others, with any warnings.
    pub fn compare(&mut self, entrants: Vec<Entrant>) -> Result<Result<(Comparison, Vec<String>), Failure>> {
        let done = self.run(Job::Compare(entrants))?;
        match done.result {
            Ok(Answer::Compared(comparison)) => Ok(Ok((comparison, done.warnings))),
            Ok(_) => Err(unexpected()),
            Err(failure) => Ok(Err(failure)),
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
