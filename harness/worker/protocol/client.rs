//! The messages between a client and the supervisor.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::check::{Concern, Implementation, Probed, Replay};
use crate::evaluate::{Measured, Spent};
use crate::measure::{Ceilings, Comparison, Entrant, SlowdownSearch, Slowdowns, Transfer};
use crate::spec::{DeviceInfo, Failure, Rejection, Task};
use crate::tune::Sweep;

/// A client and a supervisor on different machines may be different releases.
const VERSION: u32 = 7;
const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// A supervisor sends an empty line this often, so that a dead link can be told from a long job.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Envelope<T> {
    /// It comes first, since a client finds the start of a message by it.
    kopt_protocol: u32,
    /// Only for the message that two ends differ, which must come whatever the other end is.
    kopt_version: Option<String>,
    /// A response carries the id of its request.
    pub(crate) id: u64,
    pub(crate) body: T,
}

impl<T> Envelope<T> {
    pub(crate) fn new(id: u64, body: T) -> Self {
        Self { kopt_protocol: VERSION, kopt_version: Some(RELEASE.into()), id, body }
    }

    pub(crate) fn check(&self, sender: &str, receiver: &str) -> Result<()> {
        let release = self.kopt_version.as_deref().unwrap_or("of an earlier release");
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
    pub python: Option<String>,
    /// With this much of the card's memory to plan with, it works beside other workers that have a share.
    pub share_bytes: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub device: DeviceInfo,
    /// Its name and version, with no path.
    pub compiler: String,
    /// Why emulated kernels could reach this machine's files or network, if they could.
    pub unconfined: Option<String>,
    /// How many its host shows.
    pub gpus: u32,
}

impl Machine {
    /// Whether a kernel's picks and verdict carry over. Its times never do.
    pub fn is_like(&self, other: &Self) -> bool {
        self.device.name == other.device.name && self.compiler == other.compiler
    }
}

/// The worker cannot open its device, for this reason.
#[derive(Debug)]
pub struct NoGpu(pub String);

impl std::fmt::Display for NoGpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}\nhelp: use --device cpu to check kernels on the emulator, or --worker-command 'ssh HOST kopt worker' \
             for a GPU elsewhere; `kopt doctor` says more",
            self.0
        )
    }
}

impl std::error::Error for NoGpu {}

pub type Listener = Arc<dyn Fn(Update) + Send + Sync>;

/// What a worker says while it works.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Update {
    Step(String),
    Notice(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Start(Options),
    /// A part of a blob. Parts come in order.
    Put {
        hash: String,
        offset: u64,
        #[serde(with = "crate::support::base64_bytes")]
        bytes: Vec<u8>,
    },
    /// What the runs that wait for this worker are to call it.
    Name(String),
    /// Sees whether a kernel file compiles, while there is no task to run it on.
    Compile(String),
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
pub(crate) enum Job {
    SelfTest,
    Check(String),
    Probe {
        source: String,
        /// What may stand for plain arithmetic, from the best.
        plain: Vec<Implementation>,
    },
    OtherData(SlowdownSearch),
    Compare(Vec<Entrant>),
    Ceilings,
    Transfers,
    /// How far PyTorch is from exact, where kernels must match it.
    TorchError,
    Vendor(Implementation),
    /// Sees whether a baseline in Python can be called.
    FitScript(String),
    /// Checks a baseline in Python against the reference.
    CheckScript(String),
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
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::SelfTest => "self-test",
            Self::Check(_) => "check",
            Self::Probe { .. } => "probe",
            Self::OtherData(_) => "other data",
            Self::Compare(_) => "compare",
            Self::Ceilings => "ceilings",
            Self::Transfers => "transfers",
            Self::Vendor(_) | Self::FitScript(_) | Self::CheckScript(_) | Self::TorchError => "baseline",
            Self::Profile { .. } => "profile",
            Self::Screen { .. } => "screen",
            Self::Race { .. } => "race",
        }
    }

    /// A shorter time limit in seconds, for a configuration that is of no use if it is this much slower than the leader.
    pub(crate) fn shorter_limit(&self) -> Option<f64> {
        if let Self::Screen { leader_ms: Some(leader), .. } = self {
            Some(1.0 + 200.0 * leader / 1e3)
        } else {
            None
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Started(Box<Machine>),
    Ready,
    Compiled(Option<Rejection>),
    Concerns(Vec<Concern>),
    Measured(Measured),
    Probed(Probed),
    Slowdowns(Slowdowns),
    Compared(Comparison),
    Ceilings(Ceilings),
    Transfers(Vec<Transfer>),
    TorchError(Option<f64>),
    Times(Vec<f64>),
    /// The runner's answer to `Job::Profile`, which the supervisor turns into `Profiled`.
    Replay(Box<Replay>),
    Profiled(Result<String, NoCounters>),
    Swept(Option<Box<Sweep>>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Response {
    Update(Update),
    Done(Box<Done>),
    NoGpu(String),
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Done {
    pub(crate) result: Result<Answer, Failure>,
    pub(crate) warnings: Vec<String>,
    pub(crate) spent: Spent,
    /// That of a checked kernel, unless it is the machine's.
    pub(crate) compiler: Option<String>,
}

impl From<Answer> for Done {
    fn from(answer: Answer) -> Self {
        Self { result: Ok(answer), warnings: Vec::new(), spent: Spent::default(), compiler: None }
    }
}

/// Why there are no counters.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NoCounters {
    pub reason: String,
    /// Whether it would be the same for any kernel.
    pub lasting: bool,
}
