//! The messages between the supervisor and its children. They are one program, so these carry no version.

use std::path::PathBuf;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::client::{Answer, Job};
use crate::check::{Dropped, Replay};
use crate::exec::{Access, Stage};
use crate::lang::Image;
use crate::lang::torch::TorchRequest;
use crate::spec::{Check, CheckRecord, DeviceInfo, Fault, Rejection, Task, Tuned, Unit};

/// The file among the blobs that tensors pass through.
pub(crate) const EXCHANGE: &str = "exchange";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToRunner {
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
    Claimed,
    Compiled(Result<Vec<Image>, Trouble>),
    Sanitized(Result<Vec<CheckRecord>, Trouble>),
    TorchAnswered(Result<serde_json::Value, Trouble>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromRunner {
    Started { device: Box<DeviceInfo>, unconfined: Option<String> },
    Begin(Check),
    Using(Tuned),
    Watch(Option<Stage>),
    Claim(Access),
    Compile(Vec<Unit>),
    Sanitize(Box<Replay>),
    Torch(Box<TorchRequest>),
    Done(Result<Answer, Trouble>),
}

/// A [`Fault`] on its way to another process.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Trouble {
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
