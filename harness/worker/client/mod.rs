//! The caller's end of a worker.

mod baselines;
mod link;
mod profile;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use link::Link;
pub use link::LinkLost;

use super::protocol::{Answer, DeviceChoice, Done, HEARTBEAT, Job, Listener, Machine, Options, Request};
use crate::check::{Concern, Implementation};
use crate::evaluate::{Evaluation, Evaluator};
use crate::measure::{Baselines, Comparison, Entrant, SlowdownSearch};
use crate::spec::{Failure, Rejection, Task};
use crate::support::address_space;
use crate::support::cancel::CancellationToken;
use crate::tune::Sweep;

const PART_BYTES: u64 = 4 << 20;

pub struct Worker {
    link: Link,
    machine: Machine,
    command_line: Option<String>,
    options: Options,
    name: String,
    /// The blobs that it has.
    sent: HashSet<String>,
    task: Option<Task>,
    baselines: Option<Baselines>,
    plain: Vec<Implementation>,
}

fn unexpected() -> anyhow::Error {
    anyhow!("the worker answered another question")
}

impl Worker {
    /// `command_line` must run `kopt worker` somewhere. Without one, the worker is a child of this process.
    pub async fn start(
        command_line: Option<&str>,
        options: Options,
        cancel: &CancellationToken,
        listener: Listener,
    ) -> Result<Self> {
        if command_line.is_none() {
            address_space::check()?;
        }
        let mut link = Link::open(command_line, cancel, listener)?;
        let Ok(Answer::Started(machine)) = link.request(Request::Start(options.clone())).await?.result else {
            return Err(unexpected());
        };
        // Until now it may have been waiting in a scheduler's queue.
        link.silence =
            command_line.map(|_| Duration::from_secs_f64(3.0 * options.timeout_seconds).max(5 * HEARTBEAT));
        Ok(Self {
            link,
            machine: *machine,
            command_line: command_line.map(Into::into),
            options,
            name: String::new(),
            sent: HashSet::new(),
            task: None,
            baselines: None,
            plain: Vec::new(),
        })
    }

    /// Whether it is still there, and is what these would start.
    pub fn serves(&self, command_line: Option<&str>, options: &Options) -> bool {
        let device = &self.machine.device;
        let own = if device.emulated { DeviceChoice::Cpu } else { DeviceChoice::Gpu(device.device) };
        let is_same = command_line == self.command_line.as_deref()
            && *options == Options { device: options.device, ..self.options.clone() };
        self.link.is_open() && is_same && [own, self.options.device].contains(&options.device)
    }

    pub fn listen(&mut self, listener: Listener) {
        self.link.listener = listener;
    }

    /// What other runs say that they wait for, while this worker has the card.
    pub async fn set_name(&mut self, name: &str) -> Result<()> {
        if self.name != name {
            drop(self.link.request(Request::Name(name.into())).await?);
            self.name = name.into();
        }
        Ok(())
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Sends a tensor's raw bytes, which must come before a task that names them.
    pub async fn put(&mut self, hash: &str, file: &Path) -> Result<()> {
        if self.sent.contains(hash) {
            return Ok(());
        }
        let unreadable = || format!("cannot read {}", file.display());
        let (source, mut offset) = (File::open(file).with_context(unreadable)?, 0);
        loop {
            let mut bytes = Vec::new();
            let count = (&source).take(PART_BYTES).read_to_end(&mut bytes).with_context(unreadable)? as u64;
            drop(self.link.request(Request::Put { hash: hash.into(), offset, bytes }).await?);
            offset += count;
            if count < PART_BYTES {
                self.sent.insert(hash.into());
                return Ok(());
            }
        }
    }

    /// Why a kernel file does not compile, if it does not. It needs no plan, and no open task.
    pub async fn compile(&mut self, source: &str) -> Result<Option<Rejection>> {
        let Ok(Answer::Compiled(rejection)) =
            self.link.request(Request::Compile(source.into())).await?.result
        else {
            return Err(unexpected());
        };
        Ok(rejection)
    }

    /// For a task that some worker has tested already.
    pub async fn reopen(&mut self, task: Task) -> Result<()> {
        self.task = None;
        drop(self.link.request(Request::Reopen(Box::new(task.clone()))).await?);
        (self.task, self.baselines) = (Some(task), None);
        Ok(())
    }

    /// Makes `task` the one that kernels are judged against, and returns what is wrong with it.
    pub async fn open(&mut self, task: Task) -> Result<Vec<Concern>> {
        // The worker gives up its last task even if this fails.
        self.task = None;
        let result = self.link.request(Request::Open(Box::new(task.clone()))).await?.result;
        (self.task, self.baselines) = (Some(task), None);
        let Ok(Answer::Concerns(concerns)) = result else { return Err(unexpected()) };
        Ok(concerns)
    }

    async fn run(&mut self, job: Job) -> Result<Done> {
        self.link.request(Request::Run(job)).await
    }

    /// Later evaluations of the open workload are set against these.
    pub fn use_baselines(&mut self, baselines: Option<Baselines>) {
        self.baselines = baselines;
    }

    /// Later kernels' errors are set beside those of the first of these that works. A candidate is the initial kernel.
    pub fn use_plain(&mut self, plain: Vec<Implementation>) {
        self.plain = plain;
    }
}

impl Evaluator for Worker {
    fn task(&self) -> Result<&Task> {
        self.task.as_ref().context("no workload is open")
    }

    async fn check(&mut self, source: &str) -> Result<(Evaluation, Option<Failure>)> {
        let Done { result, warnings, spent, compiler } = self.run(Job::Check(source.into())).await?;
        let result = match result {
            Ok(Answer::Measured(measured)) => Ok(measured),
            Ok(_) => return Err(unexpected()),
            Err(failure) => Err(failure),
        };
        let (task, failure) = (self.task()?, result.as_ref().err().cloned());
        let mut evaluation = Evaluation::new(&task.problem, task.seed, self.machine.device.emulated, result);
        evaluation.warnings.extend(warnings);
        (evaluation.check_seconds, evaluation.compiler) = (spent, compiler);
        self.baselines.iter().try_for_each(|baselines| evaluation.set_against(baselines, task))?;
        Ok((evaluation, failure))
    }

    async fn probe(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<Option<Failure>> {
        let done = self.run(Job::Probe { source: source.into(), plain: self.plain.clone() }).await?;
        evaluation.probe_seconds = done.spent;
        match done.result {
            Ok(Answer::Probed(probed)) => evaluation.add_probes(probed),
            Ok(_) => return Err(unexpected()),
            Err(failure) => {
                evaluation.fail(failure.clone());
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    async fn time_on_other_data(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<()> {
        let search = evaluation.slowdown_search(source, &self.task()?.problem);
        let mut done = self.run(Job::OtherData(search.clone())).await?;
        if done.result.is_err() {
            evaluation.probe_seconds.total += done.spent.total;
            done = self.run(Job::OtherData(SlowdownSearch { reference_first: true, ..search })).await?;
        }
        evaluation.probe_seconds.total += done.spent.total;
        let task = self.task()?;
        match done.result {
            Ok(Answer::Slowdowns(found)) => evaluation.add_slowdowns(&task.problem, found),
            Ok(_) => return Err(unexpected()),
            Err(failure) => evaluation.fail(failure),
        }
        self.baselines.iter().try_for_each(|baselines| evaluation.set_against(baselines, task))
    }

    async fn tune(&mut self, source: &str, seconds: f64) -> Result<Option<Sweep>> {
        if self.machine.device.emulated || seconds <= 0.0 {
            return Ok(None);
        }
        let Ok(Answer::Swept(sweep)) =
            self.link.request(Request::Tune { source: source.into(), seconds }).await?.result
        else {
            return Err(unexpected());
        };
        Ok(sweep.map(|sweep| *sweep))
    }

    async fn compare(
        &mut self,
        entrants: Vec<Entrant>,
    ) -> Result<Result<(Comparison, Vec<String>), Failure>> {
        let done = self.run(Job::Compare(entrants)).await?;
        match done.result {
            Ok(Answer::Compared(comparison)) => Ok(Ok((comparison, done.warnings))),
            Ok(_) => Err(unexpected()),
            Err(failure) => Ok(Err(failure)),
        }
    }
}
