//! A device, with the process that compiles for it and watches over it.

use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::{Replay, TorchOrder};
use crate::compile::{Image, Unit};
use crate::device::{Device, Module};
use crate::evaluation::CheckRecord;
use crate::spec::Tuned;
use crate::verdict::Outcome;

pub(super) const REFERENCE_PATIENCE: f64 = 10.0;
const NO_TORCH: &str = "this process cannot reach PyTorch";

/// The checks, in the order that they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Compile,
    Cases,
    Timing,
    ShapeProbes,
    ValueProbes,
    MemoryProbes,
    Memcheck,
    Racecheck,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Compile => "compile",
            Self::Cases => "listed cases",
            Self::Timing => "timing",
            Self::ShapeProbes => "hidden shapes",
            Self::ValueProbes => "hidden values",
            Self::MemoryProbes => "memory probes",
            Self::Memcheck => "memcheck",
            Self::Racecheck => "racecheck",
        })
    }
}

/// Whose code is running.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Subject {
    Candidate,
    Reference,
    /// The reference, on the hidden probe of this name.
    ReferenceOnProbe(String),
}

/// A stretch of untrusted code, announced so that a crash or a hang can be laid at the right door.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub(crate) subject: Subject,
    pub(crate) place: String,
    /// The time limit is the user's, multiplied by this.
    pub(crate) patience: f64,
}

impl Stage {
    /// For a part that is never timed, and so may be as slow as a reference.
    pub(super) fn untimed(&self, part: &str) -> Self {
        Self {
            place: format!("{}, in {part}", self.place),
            patience: self.patience.max(REFERENCE_PATIENCE),
            subject: self.subject.clone(),
        }
    }
}

/// How a card is held against other kopts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Access {
    /// For timing, and for a probe that takes much of its memory.
    Alone,
    /// For checks, which other checks cannot spoil.
    Shared,
}

/// What the process that runs kernels needs done by one that outlives them.
pub(crate) trait Host {
    fn begin(&self, check: Check);
    /// Names the configuration that a failure would now be blamed on.
    fn using(&self, tuned: Tuned);
    /// `None` ends the stage.
    fn watch(&self, stage: Option<Stage>);
    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>>;
    fn sanitize(&self, replay: Replay) -> Outcome<Vec<CheckRecord>>;
    fn blob(&self, hash: &str) -> PathBuf;

    /// Waits until the card is held so, for the rest of the job.
    fn claim(&self, _: Access) -> Outcome<()> {
        Ok(())
    }

    /// The times, if the order asks for any.
    fn torch(&self, _: TorchOrder) -> Outcome<serde_json::Value> {
        Err(anyhow!(NO_TORCH).into())
    }

    /// The file that tensors pass through on their way to and from PyTorch.
    fn exchange(&self) -> anyhow::Result<&File> {
        Err(anyhow!(NO_TORCH))
    }
}

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) device: Rc<dyn Device>,
    pub(crate) host: Rc<dyn Host>,
}

impl Rig {
    pub(crate) fn emulated(&self) -> bool {
        self.device.info().emulated
    }

    /// Loading is watched too: on the emulator it can run the image's own initializers.
    pub(crate) fn load(&self, image: &Image) -> Outcome<Module> {
        let stage =
            Stage { subject: Subject::Candidate, place: "loading the compiled code".into(), patience: 1.0 };
        self.watched(stage, |device| device.load(image))
    }

    /// Runs untrusted code under a time limit. A failure leaves the stage standing, as its record.
    pub(crate) fn watched<T>(&self, stage: Stage, run: impl FnOnce(&dyn Device) -> Outcome<T>) -> Outcome<T> {
        self.host.watch(Some(stage.clone()));
        let value = run(&*self.device).map_err(|fault| fault.at(&stage.place))?;
        self.host.watch(None);
        Ok(value)
    }
}
