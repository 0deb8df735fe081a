//! The messages between a client and the supervisor.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::NoCounters;
use crate::check::{Concern, Entrant, Probed, Replay, Task};
use crate::device::DeviceInfo;
use crate::evaluation::{Failure, Measured, Spent};
use crate::measure::{Ceilings, Comparison, Transfer};
use crate::tune::Sweep;

/// A client and a supervisor on different machines may be different releases.
const VERSION: u32 = 2;
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// A supervisor sends an empty line this often, so that a dead link can be told from a long job.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    /// It comes first, since a client finds the start of a message by it.
    kopt_protocol: u32,
    #[serde(default)]
    kopt_version: String,
    /// A response carries the id of its request.
    pub(super) id: u64,
    pub(super) body: T,
}

impl<T> Envelope<T> {
    pub(super) fn new(id: u64, body: T) -> Self {
        Self { kopt_protocol: VERSION, kopt_version: RELEASE.into(), id, body }
    }

    pub(super) fn check(&self, sender: &str, receiver: &str) -> Result<()> {
        let release = if self.kopt_version.is_empty() { "of an earlier release" } else { &self.kopt_version };
        ensure!(
            self.kopt_protocol == VERSION,
            "the {sender} is kopt {release}, with protocol {}, and the {receiver} is kopt {RELEASE}, with protocol {VERSION}\nhelp: install the same kopt on both machines",
            self.kopt_protocol
        );
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceChoice {
    Gpu(u32),
    Cpu,
    /// GPU 0, or the emulator on a machine with no NVIDIA driver at all.
    GpuOrCpu,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub device: DeviceChoice,
    /// Never download NVRTC.
    pub offline: bool,
    pub timeout_seconds: f64,
    pub compile_timeout_seconds: f64,
    /// The interpreter for a PyTorch reference, on the worker's machine.
    #[serde(default)]
    pub python: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub device: DeviceInfo,
    /// Its name and version, with no path.
    pub compiler: String,
    /// Why emulated kernels could reach this machine's files or network, if they could.
    pub unconfined: Option<String>,
    /// How many its host shows.
    #[serde(default)]
    pub gpus: u32,
}

impl Machine {
    /// Whether a kernel's picks and verdict carry over. Its times never do.
    pub fn is_like(&self, other: &Self) -> bool {
        self.device.name == other.device.name && self.compiler == other.compiler
    }
}

pub type Listener = Arc<dyn Fn(News) + Send + Sync>;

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
    Reopen(Box<Task>),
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
    /// Lets `torch.compile` do its work while others may use the card.
    WarmTorch,
    Profile {
        source: String,
        cases: Vec<usize>,
    },
    Screen {
        source: String,
        case: usize,
        leader_ms: Option<f64>,
    },
    Race {
        sources: Vec<String>,
        case: usize,
        launches: usize,
    },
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
    /// The runner's answer to `Job::Profile`, which the supervisor turns into `Profiled`.
    Rehearsed(Box<Replay>),
    Profiled(Result<String, NoCounters>),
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
