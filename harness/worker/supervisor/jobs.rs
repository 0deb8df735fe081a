//! The supervisor's hold on one device: it serves the runner, keeps its deadlines and replaces it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::health::Health;
use super::interpreter::Interpreter;
use super::lock::GpuLock;
use super::runner::Runner;
use super::{nsight, sanitizer};
use crate::check::{Blame, Concern, Dropped, Replay, Severity};
use crate::device::cuda::{driver_version, gpus};
use crate::evaluate::Spent;
use crate::exec::{Access, Stage, Subject};
use crate::spec::{Check, CheckRecord, Failure, Rejection, Task, Tuned, Verdict};
use crate::worker::cache::Cache;
use crate::worker::compiler::Compiler;
use crate::worker::compiler::toolchain;
use crate::worker::protocol::{
    Answer, DeviceChoice, Done, FromRunner, Job, Machine, Options, ToRunner, Trouble, Update,
};
use crate::worker::runner::ReplayRequest;

/// For the runner's own work, such as filling tensors, which no kernel can stretch.
const HOUSEKEEPING_LIMIT: Duration = Duration::from_secs(3600);
const NO_GPU: &str = "help: use --device cpu to check kernels on the emulator, \
                      or --worker-command 'ssh HOST kopt worker' for a GPU elsewhere; `kopt doctor` says more";

/// Where a job stood when it last spoke.
struct JobState {
    check: Check,
    stage: Option<Stage>,
    warnings: Vec<String>,
    tuned: Tuned,
    spent: Spent,
    killed: bool,
}

impl JobState {
    fn new() -> Self {
        Self {
            check: Check::Compile,
            stage: None,
            warnings: Vec::new(),
            tuned: Tuned::new(),
            spent: Spent::default(),
            killed: false,
        }
    }
}

pub(super) struct Supervisor<'a> {
    pub(super) machine: Machine,
    options: Options,
    gpu: Option<u32>,
    blobs: PathBuf,
    pub(super) report: &'a dyn Fn(Update),
    pub(super) compiler: Arc<Compiler>,
    runner: Option<Runner>,
    interpreter: Interpreter,
    lock: Option<GpuLock>,
    /// What the current job needs of the card.
    access: Access,
    /// Whether to keep the card between jobs, and whether it is held now.
    pub(super) keep_card: bool,
    has_card: bool,
    /// For other processes, in all.
    pub(super) waited: Duration,
    health: Option<Health>,
    pub(super) task: Option<Task>,
    /// Probes on which the reference crashed or hung.
    fatal: Vec<Dropped>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn start(
        options: Options,
        folder: &Path,
        blobs: &Path,
        report: &'a dyn Fn(Update),
    ) -> Result<Self> {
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
            Ok(Ok(FromRunner::Done(Err(Trouble::Harness(cause))))) => bail!("{cause}\n{NO_GPU}"),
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

    /// Serves a new runner until it has set its device up.
    fn ready(&mut self, mut runner: Runner) -> Result<Runner> {
        if self.gpu.is_some() {
            runner.tell(&ToRunner::Libraries(self.compiler.library_folders()));
        }
        match self.follow(runner, &mut JobState::new(), None)? {
            (Some(runner), Ok(_)) => Ok(runner),
            (_, Err(Trouble::Harness(cause) | Trouble::Kernel(Rejection { reason: cause, .. }))) => {
                bail!("cannot set the device up: {cause}")
            }
            _ => bail!(
                "the GPU has too little free memory to start\nhelp: stop what else is using it, or choose another --device"
            ),
        }
    }

    pub(super) fn open(&mut self, task: Task) {
        self.interpreter.turn_to(&task.reference);
        (self.task, self.fatal) = (Some(task), Vec::new());
        self.runner.iter_mut().for_each(|runner| runner.knows_task = false);
    }

    pub(super) fn run(&mut self, job: &Job) -> Result<Done> {
        let store = matches!(job, Job::Ceilings).then(|| Cache::of_card(&self.machine));
        if let Some(known) = store.as_ref().and_then(Cache::get) {
            return Ok(Answer::Ceilings(known).into());
        }
        let (start, waited) = (Instant::now(), self.waited);
        self.access = if matches!(job, Job::SelfTest | Job::Probe(_) | Job::WarmTorch) {
            Access::Shared
        } else {
            Access::Alone
        };
        let done = self.acquire_gpu().and_then(|()| self.run_locked(job));
        self.release_gpu();
        let mut done = done?;
        done.spent.total = start.elapsed().saturating_sub(self.waited - waited).as_secs_f64();
        if let (Some(store), Ok(Answer::Ceilings(measured))) = (store, &done.result) {
            store.put(measured);
        }
        Ok(done)
    }

    fn run_locked(&mut self, job: &Job) -> Result<Done> {
        let mut killed_before = false;
        loop {
            let mut runner = match self.runner.take() {
                Some(runner) => runner,
                None => self.ready(Runner::spawn(self.gpu, &self.blobs)?)?,
            };
            if !std::mem::replace(&mut runner.knows_task, true) {
                runner.tell(&ToRunner::Task(Box::new(self.task.clone().context("no workload is open")?)));
            }
            runner.tell(&ToRunner::Run { job: job.clone(), fatal: self.fatal.clone() });
            let mut state = JobState::new();
            let followed = self.follow(runner, &mut state, job.shorter_limit());
            // Only a second kill is taken to be the job's own doing.
            if state.killed && !std::mem::replace(&mut killed_before, true) {
                continue;
            }
            let (runner, result) = followed?;
            // A fault leaves a CUDA context unusable. The emulator's own reports leave it whole.
            let poisoned = match &result {
                Err(Trouble::Kernel(rejection)) => {
                    rejection.verdict == Verdict::Crashed && self.gpu.is_some()
                }
                other => matches!(other, Err(Trouble::Harness(_))),
            };
            self.runner = runner.filter(|_| !poisoned);

            let result = match (result, job, state.stage.map(|stage| stage.subject)) {
                (Ok(Answer::Replay(replay)), ..) => Ok(self.profile(*replay)?),
                (Ok(answer), ..) => Ok(answer),
                (Err(Trouble::Harness(cause)), ..) => bail!(cause),
                (Err(Trouble::OutOfMemory(bytes)), Job::SelfTest, _) => {
                    let text = self.too_large(bytes);
                    Ok(Answer::Concerns(vec![Concern {
                        severity: Severity::Fatal,
                        blame: Blame::Cases,
                        text,
                    }]))
                }
                (Err(Trouble::OutOfMemory(bytes)), ..) => bail!(self.too_large(bytes)),
                (Err(Trouble::Kernel(rejection)), _, Some(Subject::ReferenceOnProbe(probe)))
                    if self.fatal.iter().all(|known| known.probe != probe) =>
                {
                    let reason =
                        format!("the reference fails{}", rejection.reason.trim_start_matches(&probe));
                    self.fatal.push(Dropped { probe, reason });
                    continue;
                }
                (Err(Trouble::Kernel(rejection)), job, Some(Subject::Reference))
                    if !matches!(job, Job::SelfTest) =>
                {
                    bail!("the reference failed: {}", rejection.reason)
                }
                (Err(Trouble::Kernel(rejection)), ..) => {
                    Err(Failure { check: state.check, rejection, tuned: state.tuned })
                }
            };
            return Ok(Done { result, warnings: state.warnings, spent: state.spent });
        }
    }

    /// Serves the runner until its job ends. It comes back unless it died or had to be killed.
    fn follow(
        &mut self,
        mut runner: Runner,
        state: &mut JobState,
        shorter_limit: Option<f64>,
    ) -> Result<(Option<Runner>, Result<Answer, Trouble>)> {
        loop {
            let seconds = |stage: &Stage| {
                let shorter =
                    shorter_limit.filter(|_| stage.subject == Subject::Candidate).unwrap_or(f64::MAX);
                Duration::try_from_secs_f64(self.options.timeout_seconds.min(shorter) * stage.time_factor)
                    .ok()
            };
            let limit = state.stage.as_ref().and_then(seconds).unwrap_or(HOUSEKEEPING_LIMIT);
            let (verdict, what) = match runner.next_line(limit).map(|line| serde_json::from_slice(&line)) {
                Ok(Ok(FromRunner::Done(result))) => return Ok((Some(runner), result)),
                Ok(Ok(message)) => {
                    self.serve(message, &mut runner, state)?;
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => (
                    Verdict::Timeout,
                    format!(
                        "still running after {:.0} s\nhelp: look for an endless loop or a wait that cannot end; --timeout raises the limit",
                        limit.as_secs_f64()
                    ),
                ),
                _ => {
                    state.killed = runner.was_killed();
                    (Verdict::Crashed, format!("the process that ran it died {}", runner.describe_exit()))
                }
            };
            return match &state.stage {
                Some(stage) => Ok((
                    None,
                    Err(Trouble::Kernel(Rejection::new(verdict, format!("{}: {what}", stage.place)))),
                )),
                None => Err(anyhow!(
                    "the worker failed outside any kernel: {what}\nhelp: if memory ran out, use smaller cases"
                )),
            };
        }
    }

    fn serve(&mut self, message: FromRunner, runner: &mut Runner, state: &mut JobState) -> Result<()> {
        match message {
            FromRunner::Begin(check) => {
                state.check = check;
                (self.report)(Update::Step(check.to_string()));
            }
            FromRunner::Using(tuned) => state.tuned = tuned,
            FromRunner::Watch(stage) => {
                let just_timed = stage.is_none() && state.check == Check::Timing;
                for warning in self.health.iter_mut().filter(|_| just_timed).flat_map(Health::warnings) {
                    if !state.warnings.contains(&warning) {
                        state.warnings.push(warning);
                    }
                }
                state.stage = stage;
            }
            FromRunner::Claim(access) => {
                self.release_gpu();
                self.access = access;
                self.acquire_gpu()?;
                runner.tell(&ToRunner::Claimed);
            }
            FromRunner::Compile(units) => {
                self.release_gpu();
                let start = Instant::now();
                let images = self.compiler.compile(&units);
                state.spent.compile += start.elapsed().as_secs_f64();
                self.acquire_gpu()?;
                runner.tell(&ToRunner::Compiled(images.map_err(Trouble::from)));
            }
            FromRunner::Sanitize(replay) => {
                let start = Instant::now();
                runner.tell(&ToRunner::Sanitized(self.sanitize(*replay, state)));
                state.spent.sanitizer += start.elapsed().as_secs_f64();
            }
            FromRunner::Torch(request) => {
                runner.tell(&ToRunner::TorchAnswered(self.interpreter.carry_out(&request)))
            }
            FromRunner::Started { .. } | FromRunner::Done(_) => {}
        }
        Ok(())
    }

    fn request(&self, replay: Replay) -> Result<ReplayRequest, Trouble> {
        let images = self.compiler.compile(&replay.units)?;
        Ok(ReplayRequest { gpu: self.gpu.unwrap_or(0), blobs: self.blobs.clone(), replay, images })
    }

    fn profile(&self, replay: Replay) -> Result<Answer> {
        (self.report)(Update::Step("Nsight Compute".into()));
        let request =
            self.request(replay).map_err(|trouble| anyhow!("cannot compile it again: {trouble:?}"))?;
        let limit = Duration::from_secs_f64((6.0 * self.options.timeout_seconds).max(60.0));
        Ok(Answer::Profiled(nsight::profile(&request, limit)))
    }

    fn sanitize(&mut self, replay: Replay, state: &mut JobState) -> Result<Vec<CheckRecord>, Trouble> {
        (self.report)(Update::Step("compute-sanitizer".into()));
        let request = self.request(replay)?;
        let limit = Duration::from_secs_f64(self.options.timeout_seconds.max(30.0));
        sanitizer::check(&request, limit).map_err(|error| Trouble::Harness(format!("{error:#}")))?.map_err(
            |failure| {
                (state.check, state.tuned) = (failure.check, failure.tuned);
                Trouble::Kernel(failure.rejection)
            },
        )
    }

    fn acquire_gpu(&mut self) -> Result<()> {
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

    fn too_large(&self, bytes: usize) -> String {
        let (gib, device) = (|bytes: f64| bytes / f64::from(1 << 30), &self.machine.device);
        format!(
            "a case needs {:.1} GiB, counting the copies that checking takes, and {} has {:.1} GiB free\nhelp: use smaller cases",
            gib(bytes as f64),
            device.name,
            gib(device.free_memory_bytes as f64)
        )
    }
}
