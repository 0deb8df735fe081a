//! The supervisor's interpreter, which runs PyTorch for a runner.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::lang::torch::{Bridge, ScriptError, TorchAnswer, TorchRequest, default_python, is_script};
use crate::spec::{Fault, Outcome, Verdict};
use crate::support::cancel::CancellationToken;
use crate::worker::protocol::{EXCHANGE, Options};

/// How many times a kernel's time limit PyTorch gets, which covers `torch.compile` too.
const TIME_FACTOR: f64 = 30.0;

pub(super) struct Interpreter {
    python: String,
    limit: Duration,
    gpu: Option<u32>,
    file: PathBuf,
    bridge: Option<Bridge>,
    /// Until then it is not on the card.
    has_worked: bool,
    reference: String,
}

impl Interpreter {
    pub(super) fn new(options: &Options, gpu: Option<u32>, blobs: PathBuf) -> Self {
        let limit = Duration::from_secs_f64((TIME_FACTOR * options.timeout_seconds).max(120.0));
        let python = options.python.clone().unwrap_or_else(default_python);
        Self {
            python,
            limit,
            gpu,
            file: blobs.join(EXCHANGE),
            bridge: None,
            has_worked: false,
            reference: String::new(),
        }
    }

    /// A reference can change PyTorch's global settings, so each gets a process of its own.
    pub(super) fn turn_to(&mut self, reference: &str) {
        if self.reference != reference {
            (self.bridge, self.reference) = (None, reference.into());
            // It imports PyTorch while the run waits for its turn. The first request reports any failure.
            self.bridge = is_script(reference).then(|| Bridge::start(&self.python).ok()).flatten();
            self.has_worked = false;
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.bridge.is_some() && self.has_worked
    }

    pub(super) fn carry_out(&mut self, request: &TorchRequest) -> Outcome<TorchAnswer> {
        let _span = tracing::debug_span!("pytorch").entered();
        match self.ask(request)? {
            Ok(answer) => Ok(TorchAnswer::Done(answer)),
            Err(ScriptError::Unshared(_)) => Ok(TorchAnswer::Unshared),
            Err(error) => Err(Fault::kernel(Verdict::Wrong, error.to_string())),
        }
    }

    fn ask(&mut self, request: &TorchRequest) -> Result<Result<Value, ScriptError>> {
        let mut request = serde_json::to_value(request)?;
        (request["file"], request["gpu"]) = (serde_json::to_value(&self.file)?, json!(self.gpu));
        let mut bridge = self.bridge.take().map_or_else(|| Bridge::start(&self.python), Ok)?;
        self.has_worked = true;
        let answer = bridge.ask(&request, self.limit, &CancellationToken::default())?;
        self.bridge = Some(bridge).filter(|_| !matches!(answer, Err(ScriptError::Poisoned(_))));
        Ok(answer)
    }
}
