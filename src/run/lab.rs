//! A worker that starts when it is first needed, with the workload that is open on it.

use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;

use anyhow::{Result, bail};
use kopt_harness::cancel::Cancel;
use kopt_harness::check::{Concern, Severity, Task};
use kopt_harness::spec::Problem;
use kopt_harness::worker::{DeviceChoice, Machine, News, Options, Worker};

use super::Blobs;
use crate::settings::Settings;

/// The user's workload is at fault, not kopt or a candidate.
#[derive(Debug)]
pub(crate) struct BadWorkload(pub String);

impl fmt::Display for BadWorkload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadWorkload {}

pub(crate) struct Lab {
    pub settings: Settings,
    /// Where `settings` names no device.
    pub fallback: DeviceChoice,
    /// Whether a model's code may run on the CPU even where it cannot be confined.
    pub allow_unconfined: bool,
    pub seed: u64,
    pub cancel: Cancel,
    listener: Rc<dyn Fn(News)>,
    worker: Option<Worker>,
    sent: HashSet<String>,
    concerns: Vec<Concern>,
}

impl Lab {
    pub(crate) fn new(settings: Settings, seed: u64, cancel: &Cancel, listener: Rc<dyn Fn(News)>) -> Self {
        let (fallback, cancel) = (DeviceChoice::Gpu(0), cancel.clone());
        Self {
            settings,
            fallback,
            allow_unconfined: false,
            seed,
            cancel,
            listener,
            worker: None,
            sent: HashSet::new(),
            concerns: Vec::new(),
        }
    }

    pub(crate) fn say(&self, news: News) {
        (self.listener)(news);
    }

    pub(crate) fn worker(&mut self) -> Result<&mut Worker> {
        let worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.start()?,
        };
        Ok(self.worker.insert(worker))
    }

    pub(crate) fn machine(&mut self) -> Result<Machine> {
        Ok(self.worker()?.machine().clone())
    }

    fn start(&self) -> Result<Worker> {
        let Settings { device, offline, timeout, compile_timeout, ref worker_command, .. } = self.settings;
        let device = device.map_or(self.fallback, Into::into);
        let options =
            Options { device, offline, timeout_seconds: timeout, compile_timeout_seconds: compile_timeout };
        let listener = self.listener.clone();
        let worker = Worker::start(
            worker_command.as_deref(),
            options,
            &self.cancel,
            Box::new(move |news| listener(news)),
        )?;
        if let Some(gap) = worker.machine().unconfined.as_ref().filter(|_| !self.allow_unconfined) {
            bail!(
                "the emulator runs kernels as native code, and cannot confine them here ({gap})\n\
                 help: use a GPU or Linux 5.13 or later, or pass --allow-unconfined to let a model's code run with your rights"
            );
        }
        Ok(worker)
    }

    /// Opens the workload, unless it is open already, and returns what is wrong with it.
    pub(crate) fn inspect(
        &mut self,
        problem: &Problem,
        reference: &str,
        blobs: &Blobs,
    ) -> Result<Vec<Concern>> {
        let (precision, sampling) = (self.settings.precision, self.settings.sampling());
        let task = Task {
            problem: problem.clone(),
            reference: reference.into(),
            precision,
            sampling,
            limits: self.settings.limits(),
            seed: self.seed,
        };
        if self.worker()?.task() != Some(&task) {
            self.say(News::Step("testing the reference".into()));
            for (_, hash) in problem.cases.iter().flat_map(|case| case.blobs()) {
                if self.sent.insert(hash.into()) {
                    self.worker()?.put(hash, &blobs.path(hash)?)?;
                }
            }
            self.concerns = self.worker()?.open(task)?;
        }
        Ok(self.concerns.clone())
    }

    /// Opens a workload that nobody will redraft, and returns its warnings.
    pub(crate) fn open(&mut self, problem: &Problem, reference: &str, blobs: &Blobs) -> Result<Vec<String>> {
        let concerns = self.inspect(problem, reference, blobs)?;
        match concerns.iter().find(|concern| concern.severity == Severity::Fatal) {
            Some(fatal) => Err(BadWorkload(fatal.text.clone()).into()),
            None => Ok(concerns.into_iter().map(|concern| concern.text).collect()),
        }
    }
}
