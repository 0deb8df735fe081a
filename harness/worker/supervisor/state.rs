//! What the supervisor holds for one device.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use tracing::debug_span;

use super::health::{Health, Reading};
use super::interpreter::Interpreter;
use super::lock::{self, GpuLock};
use super::runner::Runner;
use crate::check::Dropped;
use crate::device::cuda::{driver_version, gpus};
use crate::lang::triton::TritonInterpreter;
use crate::spec::{DeviceInfo, Fault, Task};
use crate::worker::compiler::{Compiler, toolchain};
use crate::worker::protocol::{DeviceChoice, EXCHANGE, FromRunner, Machine, NoGpu, Options, Update};

pub(super) struct Supervisor<'a> {
    pub(super) machine: Machine,
    pub(super) options: Options,
    pub(super) gpu: Option<u32>,
    pub(super) blobs: PathBuf,
    pub(super) report: &'a dyn Fn(Update),
    pub(super) compiler: Arc<Compiler>,
    pub(super) runner: Option<Runner>,
    pub(super) interpreter: Interpreter,
    pub(super) triton: TritonInterpreter,
    pub(super) lock: Option<GpuLock>,
    /// For other processes, in all.
    pub(super) waited: Duration,
    /// When it last got in line.
    pub(super) queued: SystemTime,
    pub(super) health: Option<Health>,
    pub(super) task: Option<Task>,
    /// Probes on which the reference crashed or hung.
    pub(super) fatal: Vec<Dropped>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn start(
        options: Options,
        folder: &Path,
        blobs: &Path,
        report: &'a dyn Fn(Update),
    ) -> Result<Self> {
        let _span = debug_span!("start_worker").entered();
        let notice = |text: &str| report(Update::Notice(text.into()));
        let gpu = match options.device {
            DeviceChoice::Gpu(ordinal) => Some(ordinal),
            DeviceChoice::GpuOrCpu if driver_version().is_some() => Some(0),
            DeviceChoice::GpuOrCpu => {
                notice(
                    "this machine has no NVIDIA driver, so kernels run on the CPU emulator, which checks them but has no times",
                );
                None
            }
            DeviceChoice::Cpu => None,
        };
        // It joins the line before its context appears, or the holder would take that for a stranger's.
        let cards = gpu.and_then(|_| gpus().ok()).unwrap_or_default();
        let joined = gpu
            .and_then(|ordinal| cards.get(ordinal as usize))
            .map(|card| lock_for(card, &options))
            .transpose()?;
        let runner = Runner::spawn(gpu, blobs, &options)?;
        let (device, unconfined) = match runner.lines.recv().map(|line| serde_json::from_slice(&line)) {
            Ok(Ok(FromRunner::Started { device, unconfined })) => (*device, unconfined),
            Ok(Ok(FromRunner::Done(Err(Fault::Harness(cause))))) => bail!(NoGpu(cause.to_string())),
            _ => bail!("the process that runs kernels did not start {}", runner.describe_exit()),
        };
        let (toolchain, compiler) = toolchain(&device, options.offline, folder, &notice)?;
        let mut supervisor = Self {
            compiler: Arc::new(Compiler::new(
                toolchain,
                folder,
                Duration::from_secs_f64(options.compile_timeout_seconds),
                options.python.as_deref(),
            )),
            lock: joined.map_or_else(|| lock_for(&device, &options), Ok)?,
            health: gpu.and_then(|_| Health::watch(&device.id)),
            machine: Machine { device, compiler, unconfined, gpus: cards.len() as u32 },
            interpreter: Interpreter::new(&options, gpu, blobs.into()),
            triton: TritonInterpreter::new(blobs.join(EXCHANGE)),
            waited: Duration::ZERO,
            queued: SystemTime::now(),
            options,
            gpu,
            blobs: blobs.into(),
            report,
            runner: None,
            task: None,
            fatal: Vec::new(),
        };
        supervisor.runner = Some(supervisor.ready(runner)?);
        Ok(supervisor)
    }

    pub(super) fn open(&mut self, task: Task) {
        self.interpreter.turn_to(&task.reference);
        self.lock.iter_mut().for_each(|lock| lock.set_python(self.interpreter.is_running()));
        (self.task, self.fatal) = (Some(task), Vec::new());
        self.runner.iter_mut().for_each(|runner| runner.knows_task = false);
    }

    /// Begins a turn on the card for the job of this name, unless one is under way.
    pub(super) fn acquire_gpu(&mut self, job: &str) -> Result<()> {
        let Some(lock) = self.lock.as_mut().filter(|lock| !lock.is_held()) else { return Ok(()) };
        let _span = debug_span!("wait_for_gpu").entered();
        self.queued = SystemTime::now();
        let waited = lock.acquire(|wait| {
            (self.report)(Update::Notice(wait.to_string()));
            (self.report)(Update::Step(wait.to_string()));
        })?;
        self.waited += waited;
        if waited > lock::NOTICEABLE {
            (self.report)(Update::Step(job.into()));
        }
        Ok(())
    }

    /// With the processes of every worker in the card's line.
    pub(super) fn read_health(&mut self) -> Option<Reading> {
        self.health.as_mut()?.read(self.lock.as_mut()?.processes())
    }
}

/// The emulator has no times to disturb, so it takes turns only where the user has chosen a folder for them.
fn lock_for(card: &DeviceInfo, options: &Options) -> Result<Option<GpuLock>> {
    let folder = lock::chosen_folder().or((!card.emulated).then(lock::usual_folder));
    let is_shared = lock::share(options)?.is_some();
    folder.map(|folder| GpuLock::open(&folder, &card.id, is_shared)).transpose()
}
