//! The process that kernels run in. It does what the supervisor asks, and is killed when it must be.

pub(super) mod replay;

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};

use super::protocol::{Answer, EXCHANGE, FromRunner, Job, ToRunner};
use super::sharing::{Share, StageLock};
use crate::check::{Dropped, LoadedWorkload, Replay};
use crate::device::Device;
use crate::device::cuda::Cuda;
use crate::device::emulated::{Emulator, InterpreterLink};
use crate::exec::{DeviceContext, Host, Stage};
use crate::lang::torch::{TorchAnswer, TorchRequest};
use crate::lang::triton::Interpreted;
use crate::lang::{Image, Unit};
use crate::measure::{self, Ceilings};
use crate::spec::{Check, CheckRecord, Outcome, Task, Tuned};
use crate::support::address_space;
use crate::support::confine::{self, Confinement, Policy};
use crate::support::random::fresh_seed;
use crate::support::wire::{read_line, send};

pub(super) use replay::ReplayRequest;

struct SupervisorLink {
    pipe: RefCell<Box<dyn Write>>,
    blobs: PathBuf,
    /// Opened before the process is confined.
    exchange: File,
    /// Only on a card that is shared.
    stage_lock: OnceCell<StageLock>,
}

impl SupervisorLink {
    /// A supervisor that is gone shows as the end of stdin.
    fn tell(&self, message: &FromRunner) {
        let _ = send(&mut *self.pipe.borrow_mut(), message);
    }

    fn sanitize(&self, replay: Replay) -> Outcome<Vec<CheckRecord>> {
        self.tell(&FromRunner::Sanitize(Box::new(replay)));
        let ToRunner::Sanitized(records) = receive()? else {
            return Err(anyhow!("expected a sanitizer's report").into());
        };
        records
    }
}

fn receive() -> Result<ToRunner> {
    Ok(serde_json::from_slice(&read_line(&mut std::io::stdin().lock()).context("the supervisor is gone")?)?)
}

impl Host for SupervisorLink {
    fn begin(&self, check: Check) {
        self.tell(&FromRunner::Begin(check));
    }

    fn using(&self, tuned: Tuned) {
        self.tell(&FromRunner::Using(tuned));
    }

    fn watch(&self, stage: Option<Stage>) {
        if let Some(lock) = self.stage_lock.get() {
            // A stage that failed may still stand, and its time limit must not run meanwhile.
            self.tell(&FromRunner::Watch(None));
            let start = Instant::now();
            // Without the lock, times are only less exact.
            let _ = stage.as_ref().map_or_else(|| lock.leave(), |stage| lock.enter(stage.card_use));
            self.tell(&FromRunner::Waited(start.elapsed()));
        }
        self.tell(&FromRunner::Watch(stage));
    }

    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        self.tell(&FromRunner::Compile(units.into()));
        let ToRunner::Compiled(images) = receive()? else {
            return Err(anyhow!("expected compiled code").into());
        };
        images
    }

    fn torch(&self, request: TorchRequest) -> Outcome<TorchAnswer> {
        self.tell(&FromRunner::Torch(Box::new(request)));
        let ToRunner::TorchAnswered(answer) = receive()? else {
            return Err(anyhow!("expected PyTorch's answer").into());
        };
        answer
    }

    fn exchange(&self) -> Result<&File> {
        Ok(&self.exchange)
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.blobs.join(hash)
    }
}

impl InterpreterLink for SupervisorLink {
    fn interpret(&self, request: serde_json::Value) -> Outcome<Interpreted> {
        self.tell(&FromRunner::Interpret(request));
        let ToRunner::Interpreted(answer) = receive()? else {
            return Err(anyhow!("expected the interpreter's answer").into());
        };
        answer
    }

    fn arena(&self) -> &File {
        &self.exchange
    }
}

pub(super) fn serve() -> Result<()> {
    let pipe = RefCell::new(private_stdout()?);
    let ToRunner::Start { gpu, blobs, share } = receive()? else { bail!("expected a device") };
    let exchange =
        File::options().read(true).write(true).create(true).truncate(true).open(blobs.join(EXCHANGE))?;
    let supervisor = Rc::new(SupervisorLink { pipe, blobs, exchange, stage_lock: OnceCell::new() });
    let device = match gpu {
        Some(ordinal) => open_gpu(ordinal, share, &supervisor),
        None => Ok(open_emulator(&supervisor)),
    };
    let context = match device {
        Ok(device) => DeviceContext { device, host: supervisor.clone() },
        Err(fault) => {
            supervisor.tell(&FromRunner::Done(Err(fault)));
            return Ok(());
        }
    };
    supervisor.tell(&FromRunner::Done(Ok(Answer::Ready)));

    let (mut task, mut workload) = (None, None);
    loop {
        match receive()? {
            ToRunner::Task(new) => (task, workload) = (Some(*new), None),
            ToRunner::Run { job, fatal } => {
                let result = work(&supervisor, &context, task.as_ref(), &mut workload, job, &fatal);
                supervisor.stage_lock.get().map(StageLock::leave).transpose()?;
                supervisor.tell(&FromRunner::Done(result));
            }
            other => bail!("unexpected message: {other:?}"),
        }
    }
}

fn work(
    supervisor: &SupervisorLink,
    context: &DeviceContext,
    task: Option<&Task>,
    workload: &mut Option<LoadedWorkload>,
    job: Job,
    fatal: &[Dropped],
) -> Outcome<Answer> {
    let workload = match workload {
        Some(workload) => workload,
        None => workload
            .insert(LoadedWorkload::new(context.clone(), task.context("no workload is open")?.clone())?),
    };
    Ok(match job {
        Job::SelfTest => Answer::Concerns(workload.self_test()?),
        Job::Check(source) => Answer::Measured(workload.check_listed(&source)?),
        Job::Probe { source, plain } => {
            Answer::Probed(workload.probe(&source, &plain, fatal, &|replay| supervisor.sanitize(replay))?)
        }
        Job::OtherData(search) => Answer::Slowdowns(search.run(workload, fatal)?),
        Job::Compare(entrants) => Answer::Compared(measure::compare(workload, &entrants, fresh_seed())?),
        Job::Profile { source, cases } => {
            Answer::Replay(Box::new(Replay::of_cases(workload, &source, &cases)?))
        }
        Job::Ceilings => Answer::Ceilings(Ceilings::measure(context)?),
        Job::Transfers => Answer::Transfers(workload.transfers()?),
        Job::TorchError => Answer::TorchError(workload.torch_error()?),
        Job::Vendor(vendor) => Answer::Times(workload.time_vendor(&vendor)?),
        Job::FitScript(source) => workload.fit_script(&source).map(|()| Answer::Ready)?,
        Job::CheckScript(source) => workload.check_script(&source).map(|()| Answer::Ready)?,
        Job::Screen { source, case, leader_ms } => {
            Answer::Times(vec![measure::screen(workload, &source, case, leader_ms)?])
        }
        Job::Race { sources, case, launches } => {
            Answer::Times(measure::race(workload, &sources, case, launches)?)
        }
    })
}

fn open_gpu(ordinal: u32, share: Option<Share>, supervisor: &SupervisorLink) -> Outcome<Rc<dyn Device>> {
    let mut cuda = Cuda::open(ordinal)?;
    if let Some(share) = share {
        cuda.plan_with(share.bytes);
        let lock = StageLock::open(&share.folder, &cuda.info().id)?;
        supervisor.stage_lock.get_or_init(|| lock);
    }
    supervisor.tell(&FromRunner::Started { device: Box::new(cuda.info().clone()), unconfined: None });
    let ToRunner::Libraries(folders) = receive()? else {
        return Err(anyhow!("expected the libraries' folders").into());
    };
    cuda.load_own_kernels(
        supervisor.compile(&[Cuda::own_unit()])?.first().context("kopt's own kernels were not compiled")?,
        folders,
    )?;
    Ok(Rc::new(cuda))
}

/// Emulated kernels are native code, so the process gives up files, the network and new processes first.
fn open_emulator(supervisor: &Rc<SupervisorLink>) -> Rc<dyn Device> {
    // Counting the cores reads files, so it cannot wait until the pool is first needed.
    let cores = address_space::threads();
    let emulator = Emulator::with_interpreter(supervisor.clone());
    let read = [confine::system_libraries(), vec![supervisor.blobs.clone()]].concat();
    let unconfined = match confine::this_process(&Policy { read, write: Vec::new(), spawn: false }) {
        Confinement::Full => None,
        Confinement::Missing(reason) => Some(reason),
    };
    let _ = rayon::ThreadPoolBuilder::new().num_threads(cores).build_global();
    supervisor.tell(&FromRunner::Started { device: Box::new(emulator.info().clone()), unconfined });
    Rc::new(emulator)
}

/// Takes stdout for the protocol alone, and sends what kernels print nowhere.
#[cfg(unix)]
fn private_stdout() -> Result<Box<dyn Write>> {
    use std::os::fd::{AsFd, AsRawFd};

    let private = std::io::stdout().as_fd().try_clone_to_owned()?;
    let null = std::fs::File::options().write(true).open("/dev/null")?;
    // SAFETY: both descriptors are open, and nothing has been written to stdout.
    let redirected = unsafe { libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO) };
    anyhow::ensure!(redirected >= 0, "cannot redirect stdout");
    Ok(Box::new(std::fs::File::from(private)))
}

#[cfg(windows)]
fn private_stdout() -> Result<Box<dyn Write>> {
    use std::os::windows::io::{AsHandle, IntoRawHandle, RawHandle};

    const STD_OUTPUT_HANDLE: u32 = -11i32 as u32;
    unsafe extern "system" {
        fn SetStdHandle(which: u32, handle: RawHandle) -> i32;
    }
    let private = std::io::stdout().as_handle().try_clone_to_owned()?;
    let null = std::fs::File::options().write(true).open("NUL")?;
    // SAFETY: the handle is open and is never closed. The driver is loaded later, and so sees only it.
    let redirected = unsafe { SetStdHandle(STD_OUTPUT_HANDLE, null.into_raw_handle()) };
    anyhow::ensure!(redirected != 0, "cannot redirect stdout");
    Ok(Box::new(std::fs::File::from(private)))
}
