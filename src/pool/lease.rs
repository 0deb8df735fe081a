//! A worker that starts when it is first needed, with the workload that is open on it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use kopt_harness::check::{Concern, Severity};
use kopt_harness::spec::{Problem, Task};
use kopt_harness::support::cancel::Cancel;
use kopt_harness::worker::{DeviceChoice, LinkLost, Listener, Machine, Options, Update, Worker};

use super::profiler::Profiler;
use super::slot::{Lease, WorkerSlot};
use crate::settings::{Device, Devices, Settings, WorkerAddress};
use crate::support::{BadInput, Blobs};

/// The seconds before each try to reach a worker again.
const PAUSES: [u32; 4] = [0, 1, 5, 20];

pub(crate) struct WorkerLease {
    pub settings: Settings,
    /// Where `settings` names no device.
    pub fallback: DeviceChoice,
    /// Whether a model's code may run on the CPU even where it cannot be confined.
    pub allow_unconfined: bool,
    pub seed: u64,
    pub cancel: Cancel,
    /// Its own, unless a batch gives it one to share.
    pub station: Arc<WorkerSlot>,
    lease: Option<Lease>,
    listener: Listener,
    tested: Option<(Task, Vec<Concern>)>,
    /// Links lost since work last got done.
    pub losses: usize,
    pub(super) profiler: Profiler,
    pub spares: Option<Box<dyn std::any::Any + Send>>,
}

impl WorkerLease {
    pub(crate) fn new(settings: Settings, seed: u64, cancel: &Cancel, listener: Listener) -> Self {
        let (fallback, cancel, station) = (DeviceChoice::Gpu(0), cancel.clone(), WorkerSlot::new());
        let (allow_unconfined, lease, tested, losses, profiler, spares) = Default::default();
        Self {
            settings,
            fallback,
            allow_unconfined,
            seed,
            cancel,
            station,
            lease,
            listener,
            tested,
            losses,
            profiler,
            spares,
        }
    }

    /// A lab for the same work on another worker, which reports nothing.
    pub(crate) fn sibling(&self, place: &WorkerAddress, cancel: &Cancel) -> Self {
        let lab = Self::new(self.settings.at(place), self.seed, cancel, Arc::new(drop));
        Self { allow_unconfined: self.allow_unconfined, ..lab }
    }

    /// Each device behind each command, starting with this lab's own.
    pub(crate) fn places(&mut self) -> Vec<WorkerAddress> {
        let Settings { device, worker_command, .. } = &self.settings.clone();
        let mut places = Vec::new();
        for command in worker_command.iter().map(Some).chain(worker_command.is_empty().then_some(None)) {
            let at = |device| WorkerAddress { command: command.cloned(), device };
            match device {
                None => places.push(at(None)),
                Some(Devices::Listed(devices)) => {
                    places.extend(devices.iter().map(|device| at(Some(*device))))
                }
                Some(Devices::All) => {
                    let mut other = self.sibling(&at(Some(Device::Gpu(0))), &self.cancel);
                    // A host that fails here fails again when it is used, and is reported then.
                    let gpus = if places.is_empty() { self.machine() } else { other.machine() }
                        .map_or(1, |machine| machine.gpus);
                    places.extend((0..gpus.max(1)).map(|ordinal| at(Some(Device::Gpu(ordinal)))));
                }
            }
        }
        places
    }

    pub(crate) fn say(&self, news: Update) {
        (self.listener)(news);
    }

    pub(crate) fn worker(&mut self) -> Result<&mut Worker> {
        let Settings { offline, timeout, compile_timeout, ref python, .. } = self.settings;
        let WorkerAddress { command, device } = self.settings.home();
        let options = Options {
            device: device.map_or(self.fallback, Into::into),
            offline,
            timeout_seconds: timeout,
            compile_timeout_seconds: compile_timeout,
            python: python.clone(),
        };
        let held = &mut self.lease.get_or_insert_with(|| self.station.lease()).worker;
        self.cancel.check()?;
        self.station.asked.get_or_init(|| ());
        let worker = match held.take().filter(|worker| worker.serves(command.as_deref(), &options)) {
            Some(worker) => held.insert(worker),
            None => {
                held.insert(Worker::start(command.as_deref(), options, &self.cancel, self.listener.clone())?)
            }
        };
        self.station.served.get_or_init(|| ());
        worker.listen(self.listener.clone());
        if let Some(gap) = worker.machine().unconfined.as_ref().filter(|_| !self.allow_unconfined) {
            bail!(
                "the emulator runs kernels as native code, and cannot confine them here ({gap})\n\
                 help: use a GPU or Linux 5.13 or later, or pass --allow-unconfined to let a model's code run with your rights"
            );
        }
        Ok(worker)
    }

    /// Lets another run use the worker until this one next needs it.
    pub(crate) fn rest(&mut self) {
        self.lease = None;
    }

    /// Waits before another try if the error is a lost link, and otherwise passes it on.
    pub(crate) fn recover(&mut self, error: anyhow::Error) -> Result<()> {
        let Some(seconds) = PAUSES.get(self.losses).filter(|_| error.is::<LinkLost>()) else {
            return Err(error);
        };
        self.losses += 1;
        self.say(Update::Notice(format!(
            "{}; starting it again",
            error.to_string().lines().next().unwrap_or_default()
        )));
        for _ in 0..10 * seconds {
            self.cancel.check()?;
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    pub(crate) fn machine(&mut self) -> Result<Machine> {
        Ok(self.worker()?.machine().clone())
    }

    /// Opens the workload, unless it is open already, and returns what is wrong with it.
    pub(crate) fn inspect(
        &mut self,
        problem: &Problem,
        reference: &str,
        blobs: &Blobs,
    ) -> Result<Vec<Concern>> {
        let task = Task {
            problem: problem.clone(),
            reference: reference.into(),
            precision: self.settings.precision,
            sampling: self.settings.sampling(),
            limits: self.settings.limits(),
            seed: self.seed,
            deterministic: self.settings.deterministic,
        };
        let known =
            self.tested.as_ref().filter(|(tested, _)| *tested == task).map(|(_, concerns)| concerns.clone());
        if known.is_none() {
            self.say(Update::Step("testing the reference".into()));
        }
        let worker = self.worker()?;
        for (_, hash) in problem.cases.iter().flat_map(|case| case.blobs()) {
            worker.put(hash, &blobs.path(hash)?)?;
        }
        match known {
            Some(concerns) if worker.task() == Some(&task) => Ok(concerns),
            Some(concerns) => worker.reopen(task).map(|()| concerns),
            None => {
                let concerns = worker.open(task.clone())?;
                Ok(self.tested.insert((task, concerns)).1.clone())
            }
        }
    }

    /// Opens a workload that nobody will redraft, and returns its warnings.
    pub(crate) fn open(&mut self, problem: &Problem, reference: &str, blobs: &Blobs) -> Result<Vec<String>> {
        let concerns = self.inspect(problem, reference, blobs)?;
        match concerns.iter().find(|concern| concern.severity == Severity::Fatal) {
            Some(fatal) => Err(BadInput(fatal.text.clone()).into()),
            None => Ok(concerns.into_iter().map(|concern| concern.text).collect()),
        }
    }
}
