//! What the supervisor holds for one device.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::debug_span;

use super::health::Health;
use super::interpreter::Interpreter;
use super::lock::GpuLock;
use super::runner::Runner;
use crate::check::Dropped;
use crate::device::cuda::{driver_version, gpus};
use crate::exec::Access;
use crate::spec::{Fault, Task};
use crate::worker::compiler::{Compiler, toolchain};
use crate::worker::protocol::{DeviceChoice, FromRunner, Machine, NoGpu, Options, Update};

pub(super) struct Supervisor<'a> {
    pub(super) machine: Machine,
    pub(super) options: Options,
    pub(super) gpu: Option<u32>,
    pub(super) blobs: PathBuf,
    pub(super) report: &'a dyn Fn(Update),
    pub(super) compiler: Arc<Compiler>,
    pub(super) runner: Option<Runner>,
    pub(super) interpreter: Interpreter,
    pub(super) lock: Option<GpuLock>,
    /// What the current job needs of the card.
    pub(super) access: Access,
    /// Whether to keep the card between jobs, and whether it is held now.
    pub(super) keep_card: bool,
    pub(super) has_card: bool,
    /// For other processes, in all.
    pub(super) waited: Duration,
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
        let runner = Runner::spawn(gpu, blobs)?;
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
            )),
            lock: gpu.map(|_| GpuLock::open(&device.id)).transpose()?,
            health: gpu.and_then(|_| Health::watch(&device.id)),
            machine: Machine {
                device,
                compiler,
                unconfined,
                gpus: gpu.and_then(|_| gpus().ok()).map_or(0, |all| all.len() as u32),
            },
            interpreter: Interpreter::new(&options, gpu, blobs.into()),
            access: Access::Shared,
            keep_card: false,
            has_card: false,
            waited: Duration::ZERO,
            options,
            gpu,
            blobs: blobs.into(),
            report,
            runner: None,
            task: None,
            fatal: Vec::new(),
        };
        supervisor.runner = Some(supervisor.ready(runner)?);
        supervisor.release_gpu();
        Ok(supervisor)
    }

    pub(super) fn open(&mut self, task: Task) {
        self.interpreter.turn_to(&task.reference);
        (self.task, self.fatal) = (Some(task), Vec::new());
        self.runner.iter_mut().for_each(|runner| runner.knows_task = false);
    }

    pub(super) fn acquire_gpu(&mut self) -> Result<()> {
        let waiting =
            || (self.report)(Update::Step("waiting for another kopt to finish with the GPU".into()));
        if let Some(lock) = self.lock.as_ref().filter(|_| !self.has_card) {
            self.waited += lock.acquire(self.access, waiting)?;
            self.has_card = true;
        }
        Ok(())
    }

    pub(super) fn release_gpu(&mut self) {
        if !self.keep_card {
            self.lock.iter().for_each(GpuLock::release);
            self.has_card = false;
        }
    }
}
