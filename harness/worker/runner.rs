//! The process that kernels run in. It does what the supervisor asks, and is killed when it must be.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};

use super::interpreter::EXCHANGE;
use super::orders::{FromRunner, ToRunner, Trouble};
use super::protocol::{Answer, Job};
use super::wire::{read_line, send};
use crate::check::{Access, Bench, Check, Dropped, Host, Replay, Rig, Stage, Task, TorchOrder};
use crate::compile::{Image, Unit};
use crate::confine::{self, Confinement, Policy};
use crate::device::Device;
use crate::device::cuda::Cuda;
use crate::device::emulated::Emulator;
use crate::evaluation::CheckRecord;
use crate::measure::{self, Ceilings};
use crate::spec::Tuned;
use crate::verdict::Outcome;

struct Supervisor {
    pipe: RefCell<Box<dyn Write>>,
    blobs: PathBuf,
    /// Opened before the process is confined.
    exchange: File,
}

impl Supervisor {
    /// A supervisor that is gone shows as the end of stdin.
    fn tell(&self, message: &FromRunner) {
        let _ = send(&mut *self.pipe.borrow_mut(), message);
    }
}

fn receive() -> Result<ToRunner> {
    Ok(serde_json::from_slice(&read_line(&mut std::io::stdin().lock()).context("the supervisor is gone")?)?)
}

impl Host for Supervisor {
    fn begin(&self, check: Check) {
        self.tell(&FromRunner::Begin(check));
    }

    fn using(&self, tuned: Tuned) {
        self.tell(&FromRunner::Using(tuned));
    }

    fn watch(&self, stage: Option<Stage>) {
        self.tell(&FromRunner::Watch(stage));
    }

    fn claim(&self, access: Access) -> Outcome<()> {
        self.tell(&FromRunner::Claim(access));
        let ToRunner::Claimed = receive()? else {
            return Err(anyhow!("expected a turn on the card").into());
        };
        Ok(())
    }

    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        self.tell(&FromRunner::Compile(units.into()));
        let ToRunner::Compiled(images) = receive()? else {
            return Err(anyhow!("expected compiled code").into());
        };
        Ok(images?)
    }

    fn sanitize(&self, replay: Replay) -> Outcome<Vec<CheckRecord>> {
        self.tell(&FromRunner::Sanitize(Box::new(replay)));
        let ToRunner::Sanitized(records) = receive()? else {
            return Err(anyhow!("expected a sanitizer's report").into());
        };
        Ok(records?)
    }

    fn torch(&self, order: TorchOrder) -> Outcome<serde_json::Value> {
        self.tell(&FromRunner::Torch(Box::new(order)));
        let ToRunner::Torched(answer) = receive()? else {
            return Err(anyhow!("expected PyTorch's answer").into());
        };
        Ok(answer?)
    }

    fn exchange(&self) -> Result<&File> {
        Ok(&self.exchange)
    }

    fn blob(&self, hash: &str) -> PathBuf {
        self.blobs.join(hash)
    }
}

pub(super) fn serve() -> Result<()> {
    let pipe = RefCell::new(private_stdout()?);
    let ToRunner::Start { gpu, blobs } = receive()? else { bail!("expected a device") };
    let exchange =
        File::options().read(true).write(true).create(true).truncate(true).open(blobs.join(EXCHANGE))?;
    let supervisor = Rc::new(Supervisor { pipe, blobs, exchange });
    let device = match gpu {
        Some(ordinal) => open_gpu(ordinal, &supervisor),
        None => Ok(open_emulator(&supervisor)),
    };
    let rig = match device {
        Ok(device) => Rig { device, host: supervisor.clone() },
        Err(fault) => {
            supervisor.tell(&FromRunner::Done(Err(fault.into())));
            return Ok(());
        }
    };
    supervisor.tell(&FromRunner::Done(Ok(Answer::Ready)));

    let (mut task, mut bench) = (None, None);
    loop {
        match receive()? {
            ToRunner::Task(new) => (task, bench) = (Some(*new), None),
            ToRunner::Run { job, fatal } => {
                let result = work(&rig, task.as_ref(), &mut bench, job, &fatal);
                supervisor.tell(&FromRunner::Done(result.map_err(Trouble::from)));
            }
            other => bail!("unexpected message: {other:?}"),
        }
    }
}

fn work(
    rig: &Rig,
    task: Option<&Task>,
    bench: &mut Option<Bench>,
    job: Job,
    fatal: &[Dropped],
) -> Outcome<Answer> {
    let bench = match bench {
        Some(bench) => bench,
        None => bench.insert(Bench::new(rig.clone(), task.context("no workload is open")?.clone())?),
    };
    Ok(match job {
        Job::SelfTest => Answer::Concerns(bench.self_test()?),
        Job::Check(source) => Answer::Measured(bench.check_listed(&source)?),
        Job::Probe(source) => Answer::Probed(bench.probe(&source, fatal)?),
        Job::Compare(entrants) => Answer::Compared(measure::compare(bench, &entrants)?),
        Job::Profile { source, cases } => {
            Answer::Rehearsed(Box::new(Replay::of_cases(bench, &source, &cases)?))
        }
        Job::WarmTorch => {
            bench.cases.iter().try_for_each(|case| bench.time_torch(case, true).map(drop))?;
            Answer::Ready
        }
        Job::Ceilings => Answer::Ceilings(Ceilings::measure(rig)?),
        Job::Transfers => Answer::Transfers(bench.transfers()?),
        Job::Vendor(vendor) => Answer::Times(bench.time_vendor(&vendor)?),
        Job::Screen { source, case, leader_ms } => {
            Answer::Times(vec![measure::screen(bench, &source, case, leader_ms)?])
        }
        Job::Race { sources, case, launches } => {
            Answer::Times(measure::race(bench, &sources, case, launches)?)
        }
    })
}

fn open_gpu(ordinal: u32, supervisor: &Supervisor) -> Outcome<Rc<dyn Device>> {
    let mut cuda = Cuda::open(ordinal)?;
    supervisor.tell(&FromRunner::Started { device: Box::new(cuda.info().clone()), unconfined: None });
    let ToRunner::Libraries(folders) = receive()? else {
        return Err(anyhow!("expected the libraries' folders").into());
    };
    cuda.equip(
        supervisor.compile(&[Cuda::instruments()])?.first().context("the instruments were not compiled")?,
        folders,
    )?;
    Ok(Rc::new(cuda))
}

/// Emulated kernels are native code, so the process gives up files, the network and new processes first.
fn open_emulator(supervisor: &Supervisor) -> Rc<dyn Device> {
    // Counting the cores reads files, so it cannot wait until the pool is first needed.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let emulator = Emulator::new();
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
