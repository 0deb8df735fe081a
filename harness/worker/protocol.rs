//! The messages between a client, the supervisor and the runner. Each is one line of JSON.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Concern, Dropped, Entrant, Probed, Replay, Stage, Task};
use crate::compile::{Image, Unit};
use crate::device::DeviceInfo;
use crate::evaluation::{CheckRecord, Failure, Measured, Spent};
use crate::measure::{Ceilings, Comparison, Transfer};
use crate::spec::Tuned;
use crate::tune::Sweep;
use crate::verdict::{Fault, Rejection};

/// A client and a supervisor on different machines may be different releases.
pub(super) const VERSION: u32 = 1;
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    pub(super) kopt_protocol: u32,
    /// A response carries the id of its request.
    pub(super) id: u64,
    pub(super) body: T,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceChoice {
    Gpu(u32),
    Cpu,
    /// GPU 0, or the emulator on a machine with no NVIDIA driver at all.
    GpuOrCpu,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Options {
    pub device: DeviceChoice,
    /// Never download NVRTC.
    pub offline: bool,
    pub timeout_seconds: f64,
    pub compile_timeout_seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub device: DeviceInfo,
    /// Its name and version, with no path.
    pub compiler: String,
    /// Why emulated kernels could reach this machine's files or network, if they could.
    pub unconfined: Option<String>,
}

/// What a worker says while it works.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum News {
    Step(String),
    Notice(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Start(Options),
    /// A part of a blob. Parts come in order.
    Put {
        hash: String,
        offset: u64,
        #[serde(with = "crate::base64_bytes")]
        bytes: Vec<u8>,
    },
    /// Sets the task for later jobs, and tests it.
    Open(Box<Task>),
    Run(Job),
    Tune {
        source: String,
        seconds: f64,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Job {
    SelfTest,
    Check(String),
    Probe(String),
    Compare(Vec<Entrant>),
    Ceilings,
    Transfers,
    Vendor(Entrant),
    Screen { source: String, case: usize, leader_ms: Option<f64> },
    Race { sources: Vec<String>, case: usize, launches: usize },
}

impl Job {
    /// A shorter time limit in seconds, for a configuration that is of no use if it is this much slower than the leader.
    pub(super) fn hurry(&self) -> Option<f64> {
        if let Self::Screen { leader_ms: Some(leader), .. } = self {
            Some(1.0 + 200.0 * leader / 1e3)
        } else {
            None
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Started(Box<Machine>),
    Ready,
    Concerns(Vec<Concern>),
    Measured(Measured),
    Probed(Probed),
    Compared(Comparison),
    Ceilings(Ceilings),
    Transfers(Vec<Transfer>),
    Times(Vec<f64>),
    Swept(Option<Box<Sweep>>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Response {
    News(News),
    Done(Box<Done>),
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Done {
    pub(super) result: Result<Answer, Failure>,
    pub(super) warnings: Vec<String>,
    pub(super) spent: Spent,
}

impl From<Answer> for Done {
    fn from(answer: Answer) -> Self {
        Self { result: Ok(answer), warnings: Vec::new(), spent: Spent::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToRunner {
    /// With no GPU, the emulator.
    Start {
        gpu: Option<u32>,
        blobs: PathBuf,
    },
    /// Where cuBLAS may be. It follows `Started` on a GPU.
    Libraries(Vec<PathBuf>),
    Task(Box<Task>),
    Run {
        job: Job,
        fatal: Vec<Dropped>,
    },
    Compiled(Result<Vec<Image>, Trouble>),
    Sanitized(Result<Vec<CheckRecord>, Trouble>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum FromRunner {
    Started { device: Box<DeviceInfo>, unconfined: Option<String> },
    Begin(Check),
    Using(Tuned),
    Watch(Option<Stage>),
    Compile(Vec<Unit>),
    Sanitize(Box<Replay>),
    Done(Result<Answer, Trouble>),
}

/// A [`Fault`] on its way to another process.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Trouble {
    Kernel(Rejection),
    OutOfMemory(usize),
    Harness(String),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Kernel(rejection) => Self::Kernel(rejection),
            Fault::OutOfMemory(bytes) => Self::OutOfMemory(bytes),
            Fault::Harness(error) => Self::Harness(format!("{error:#}")),
        }
    }
}

impl From<Trouble> for Fault {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Kernel(rejection) => Self::Kernel(rejection),
            Trouble::OutOfMemory(bytes) => Self::OutOfMemory(bytes),
            Trouble::Harness(message) => Self::Harness(anyhow!(message)),
        }
    }
}

pub(super) fn send(to: &mut impl Write, message: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    Ok(to.flush()?)
}

/// `None` at the end of the stream.
pub(super) fn read_line(from: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok().filter(|count| *count > 0).map(|_| line)
}

/// Reads lines on a thread of their own, so that the caller can wait with a deadline.
pub(super) fn lines(
    from: impl Read + Send + 'static,
    at_end: impl FnOnce() + Send + 'static,
) -> Receiver<Vec<u8>> {
    let (sender, receiver) = sync_channel(64);
    std::thread::spawn(move || {
        let mut from = BufReader::new(from);
        while read_line(&mut from).is_some_and(|line| sender.send(line).is_ok()) {}
        at_end();
    });
    receiver
}
