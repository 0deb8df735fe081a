//! Runs a job: replaces a runner that has died, and decides who is to blame for a failure.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use tracing::debug_span;

use super::ceilings::KeptCeilings;
use super::health::Reading;
use super::runner::Runner;
use super::serving::JobState;
use super::state::Supervisor;
use crate::check::{Blame, Concern, Dropped};
use crate::exec::Subject;
use crate::lang::Unit;
use crate::measure::Ceilings;
use crate::spec::{Failure, Fault, Verdict};
use crate::support::address_space;
use crate::worker::cache::Cache;
use crate::worker::protocol::{Answer, Done, Job, ToRunner};

impl Supervisor<'_> {
    /// Serves a new runner until it has set its device up.
    pub(super) fn ready(&mut self, mut runner: Runner) -> Result<Runner> {
        if self.gpu.is_some() {
            runner.tell(&ToRunner::Libraries(self.compiler.library_folders()));
        }
        match self.follow(runner, &mut JobState::default(), None)? {
            (Some(runner), Ok(_)) => Ok(runner),
            (_, Err(Fault::Harness(cause))) => bail!("cannot set the device up: {cause}"),
            (_, Err(Fault::Kernel(rejection))) => bail!("cannot set the device up: {}", rejection.reason),
            _ => bail!(
                "the GPU has too little free memory to start\nhelp: stop what else is using it, or choose another --device"
            ),
        }
    }

    pub(super) fn run(&mut self, job: &Job) -> Result<Done> {
        let _span = debug_span!("job", name = job.name()).entered();
        self.acquire_gpu(job.name())?;
        // The run before this one in the line may have just measured them.
        if let Some(known) =
            matches!(job, Job::Ceilings).then(|| self.kept_ceilings().get(self.queued)).flatten()
        {
            return Ok(Answer::Ceilings(known).into());
        }
        let start = Instant::now();
        let mut done = self.run_locked(job)?;
        done.spent.total = start.elapsed().as_secs_f64();
        Ok(done)
    }

    pub(super) fn compile_alone(&self, source: &str) -> Result<Answer> {
        match self.compiler.compile(Unit::without_signature(source).as_slice()) {
            Ok(_) => Ok(Answer::Compiled(None)),
            Err(Fault::Kernel(rejection)) => Ok(Answer::Compiled(Some(rejection))),
            Err(Fault::Harness(cause)) => Err(cause),
            Err(Fault::OutOfMemory(_)) => bail!("the compiler ran out of memory"),
        }
    }

    fn kept_ceilings(&self) -> KeptCeilings {
        KeptCeilings(Cache::of_card(&self.machine))
    }

    /// Returns a warning if the card was plainly disturbed.
    fn keep_ceilings(&self, measured: Ceilings, readings: &[Option<Reading>]) -> Option<String> {
        // With a share of the card, the copy that is timed is shorter.
        if self.lock.as_ref().is_none_or(|lock| !lock.is_shared) {
            self.kept_ceilings().offer(measured, readings);
        }
        let cause = readings.iter().flatten().flat_map(Reading::warnings).next()?;
        Some(format!("the GPU's ceilings may be low, and the next run measures them again: {cause}"))
    }

    fn run_locked(&mut self, job: &Job) -> Result<Done> {
        let mut killed_before = false;
        loop {
            let mut runner = match self.runner.take() {
                Some(runner) => runner,
                None => self.ready(Runner::spawn(self.gpu, &self.blobs, &self.options)?)?,
            };
            if !std::mem::replace(&mut runner.knows_task, true) {
                runner.tell(&ToRunner::Task(Box::new(self.task.clone().context("no workload is open")?)));
            }
            runner.tell(&ToRunner::Run { job: job.clone(), fatal: self.fatal.clone() });
            let mut state = JobState::default();
            state.readings = matches!(job, Job::Ceilings).then(Vec::new);
            let followed = self.follow(runner, &mut state, job.shorter_limit());
            // Only a second kill is taken to be the job's own doing.
            if state.killed && !std::mem::replace(&mut killed_before, true) {
                continue;
            }
            let (runner, result) = followed?;
            // A fault or the watchdog leaves a CUDA context unusable. The emulator's own reports leave it whole.
            let poisoned = match &result {
                Err(Fault::Kernel(rejection)) => {
                    matches!(rejection.verdict, Verdict::Crashed | Verdict::Timeout) && self.gpu.is_some()
                }
                other => matches!(other, Err(Fault::Harness(_))),
            };
            self.runner = runner.filter(|_| !poisoned);

            if let (Ok(Answer::Ceilings(measured)), Some(readings)) = (&result, &state.readings) {
                state.warnings.extend(self.keep_ceilings(*measured, readings));
            }
            let helper = state.stage.as_ref().and_then(|stage| stage.helper);
            let result = match (result, job, state.stage.map(|stage| stage.subject)) {
                (Ok(Answer::Replay(replay)), ..) => Ok(self.profile(*replay)?),
                (Ok(answer), ..) => Ok(answer),
                (Err(Fault::Harness(cause)), ..) => return Err(cause),
                (Err(Fault::OutOfMemory(bytes)), Job::SelfTest, _) => {
                    Ok(Answer::Concerns(vec![Concern::fatal(
                        Blame::Cases,
                        self.too_large(bytes) + &address_space::note(),
                    )]))
                }
                (Err(Fault::Kernel(rejection)), Job::SelfTest, _) => {
                    Ok(Answer::Concerns(vec![Concern::unusable(helper, self.task.as_ref(), &rejection)]))
                }
                (Err(Fault::OutOfMemory(bytes)), ..) => bail!(self.too_large(bytes)),
                (Err(Fault::Kernel(rejection)), _, Some(Subject::ReferenceOnProbe(probe)))
                    if self.fatal.iter().all(|known| known.probe != probe) =>
                {
                    self.fatal.push(Dropped::failed(probe, &rejection));
                    continue;
                }
                (Err(Fault::Kernel(rejection)), _, Some(Subject::Reference)) => {
                    bail!("the reference failed: {}", rejection.reason)
                }
                (Err(Fault::Kernel(rejection)), ..) => {
                    Err(Failure { check: state.check, rejection, tuned: state.tuned })
                }
            };
            let compiler = if let Job::Check(source) = job { self.compiler.own_name(source) } else { None };
            return Ok(Done { result, warnings: state.warnings, spent: state.spent, compiler });
        }
    }

    fn too_large(&self, bytes: usize) -> String {
        let (gib, device) = (|bytes: f64| bytes / f64::from(1 << 30), &self.machine.device);
        if bytes < device.free_memory_bytes as usize / 2 {
            return format!(
                "{} ran out of memory, though it had {:.1} GiB free when kopt started\nhelp: stop what else is using it, or choose another --device",
                device.name,
                gib(device.free_memory_bytes as f64)
            );
        }
        format!(
            "a case needs {:.1} GiB, counting the copies that checking takes, and {} has {:.1} GiB free\nhelp: use smaller cases",
            gib(bytes as f64),
            device.name,
            gib(device.free_memory_bytes as f64)
        )
    }
}
