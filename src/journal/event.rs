//! What can happen in a run. `stored/` gives the names under which the journal holds it.

use kopt_harness::evaluate::Evaluation;
use kopt_harness::lang::Language;
use kopt_harness::measure::{Baselines, Ratio, Standing};
use kopt_harness::spec::{Check, Verdict};
use kopt_harness::tune::Findings;
use kopt_harness::worker::Machine;
use serde::Serialize;

use crate::model::{Terms, Usage};
use crate::settings::Settings;
use crate::workload::{Brief, Frozen, Origin};

/// A line of the journal.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Entry {
    pub event: Event,
    pub stamp: Option<Stamp>,
}

/// When a line of the journal was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub unix: u64,
    /// How long kopt has had the run open, over all resumes.
    pub running: f64,
}

/// Calls and candidates are numbered from 0, in the order of their first events. Long texts are blobs,
/// given by hash.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Event {
    Started {
        format: u64,
        kopt_version: String,
        settings: Settings,
        brief: Box<Start>,
    },
    Settings(Settings),
    /// Later evaluations are on this device.
    Device(Box<Machine>),
    /// The prompt's first `prefix_bytes` are its cacheable part.
    Asked {
        call: usize,
        topic: Topic,
        prompt: String,
        prefix_bytes: usize,
    },
    /// A request that can be billed is about to leave. With no `Replied` or `Unanswered` after it, its cost is unknown.
    Sent {
        call: usize,
        /// Absent if they are not known.
        terms: Option<Terms>,
    },
    /// The call's last request gave no reply.
    Unanswered {
        call: usize,
        billed: bool,
        usage: Usage,
        /// What a model can have written in the time, if the work is known to have stopped.
        most_output_tokens: Option<u64>,
    },
    Replied {
        call: usize,
        reply: String,
        author: String,
        usage: Usage,
        defect: Option<String>,
    },
    /// The reply, or the draft taken from it, cannot be used.
    Refused {
        call: usize,
        reason: String,
    },
    Drafted {
        call: usize,
        text: String,
    },
    Frozen(Box<Frozen>),
    /// Of the current device.
    Baselines(Box<Baselines>),
    Proposed(Proposal),
    /// The model asked a question, and is asked again with this answer.
    Answered {
        call: usize,
        answer: String,
    },
    Stopped {
        call: usize,
        reason: String,
    },
    /// No reply was usable from this iteration on, so those iterations are to be had again.
    Stalled {
        from_iteration: u32,
    },
    Evaluated {
        candidate: usize,
        result: Box<CandidateResult>,
    },
    Concluded(Box<Conclusion>),
    Refuted(Refutation),
}

/// The best candidate failed a check outside the run.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Refutation {
    pub candidate: usize,
    pub reason: String,
    /// Absent in older journals, as is the verdict.
    pub failed_check: Option<Check>,
    pub verdict: Option<Verdict>,
}

/// What a run starts from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Start {
    pub brief: Brief,
    /// An earlier run's candidates, to be checked again. They are numbered from 1, or from 0 where there is no initial kernel.
    pub inherited: Vec<Proposal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Draft(Part),
    Research,
    Kernel(Turn),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Turn {
    pub iteration: u32,
    /// 0 is the proposal, and later ones are its repairs.
    pub attempt: u32,
    pub parent: Option<usize>,
    pub proposer: u32,
    /// The parent's, when the proposal was first asked for.
    pub bottleneck: Option<Bottleneck>,
    pub suggested: Option<Move>,
    /// The one that it asks for.
    pub language: &'static Language,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    /// For cases that the user gave.
    Signature,
    /// With the signature, if the user gave none.
    Cases,
    /// The whole kernel, or only launch lines for the user's own.
    Reference,
    Initial,
}

impl Part {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Signature => "signature",
            Self::Cases => "cases",
            Self::Reference => "reference",
            Self::Initial => "initial-kernel",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Proposal {
    pub candidate: usize,
    pub iteration: u32,
    pub attempt: u32,
    pub parent: Option<usize>,
    pub call: Option<usize>,
    pub origin: Origin,
    pub source: String,
    pub language: &'static Language,
    pub change: String,
    pub idea: String,
    pub expectation: String,
    pub proposer: u32,
    /// The one that the model named, or else the one suggested.
    pub made: Option<Move>,
    /// Whether it is to be evaluated with no sweep.
    pub untuned: bool,
}

/// A candidate's evaluation, its tuning, and whether it became the best.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CandidateResult {
    pub device: String,
    pub evaluation: Evaluation,
    /// Against the best so far, if it came to that.
    pub challenge: Option<Ratio>,
    pub promoted: bool,
    /// The source with the tuner's picks, if it made any.
    pub tuned: Option<String>,
    pub findings: Option<Findings>,
    /// Every configuration tried, as CSV.
    pub sweep: Option<String>,
    /// Nsight Compute's report, as CSV.
    pub profile: Option<String>,
}

/// A fresh measurement after the search, since the one that made a kernel the best was partly luck.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Conclusion {
    pub device: String,
    pub best_candidate: usize,
    pub baseline_candidate: usize,
    pub best: Standing,
    /// As it was proposed, before any tuning.
    pub baseline: Standing,
    pub vendor: Option<Standing>,
    /// Absent for PyTorch code, where it cannot be timed.
    pub reference: Option<Standing>,
    pub warnings: Vec<String>,
}

/// What holds a kernel back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bottleneck {
    Memory,
    Arithmetic,
    Latency,
    /// Memory sets its floor, but it is far from that, and nothing shows why.
    Unknown,
}

/// A named kind of change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Move {
    Coalesce,
    Vectorize,
    Tile,
    Stage,
    FuseOrSplit,
    TensorCores,
    Unroll,
    WarpReduce,
    Prefetch,
    Pipeline,
    Reshape,
    StartAfresh,
}
