//! The messages between the supervisor and its children. They are one program, so these carry no version.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::client::{Answer, Job};
use crate::check::{Dropped, Replay};
use crate::exec::Stage;
use crate::lang::torch::{TorchAnswer, TorchRequest};
use crate::lang::triton::Interpreted;
use crate::lang::{Image, Unit};
use crate::spec::{Check, CheckRecord, DeviceInfo, Outcome, Task, Tuned};
use crate::worker::sharing::Share;

/// The file among the blobs that tensors pass through.
pub(crate) const EXCHANGE: &str = "exchange";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum ToRunner {
    /// With no GPU, the emulator.
    Start {
        gpu: Option<u32>,
        blobs: PathBuf,
        share: Option<Share>,
    },
    /// Where cuBLAS may be. It follows `Started` on a GPU.
    Libraries(Vec<PathBuf>),
    Task(Box<Task>),
    Run {
        job: Job,
        fatal: Vec<Dropped>,
    },
    Compiled(Outcome<Vec<Image>>),
    Sanitized(Outcome<Vec<CheckRecord>>),
    TorchAnswered(Outcome<TorchAnswer>),
    Interpreted(Outcome<Interpreted>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum FromRunner {
    Started {
        device: Box<DeviceInfo>,
        unconfined: Option<String>,
    },
    Begin(Check),
    Using(Tuned),
    Watch(Option<Stage>),
    /// For other runs on a shared card.
    Waited(Duration),
    Compile(Vec<Unit>),
    Sanitize(Box<Replay>),
    Torch(Box<TorchRequest>),
    /// For Triton's interpreter.
    Interpret(serde_json::Value),
    Done(Outcome<Answer>),
}
