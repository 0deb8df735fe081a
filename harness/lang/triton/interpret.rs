//! Runs a Triton file with no GPU, on Triton's interpreter in a confined process.
//!
//! The file is first compiled for the card that the emulator imitates. So it gets a card's compile errors, and its
//! launches are bound as a card's are.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Installation, Script, TritonCompiler, Unanswered};
use crate::lang::{Image, Unit};
use crate::spec::{DeviceInfo, Fault, Outcome, Rejection, Specialized, Verdict};
use crate::support::confine;

const START_LIMIT: Duration = Duration::from_secs(120);
/// Triton's words for what only a later card has.
const NEEDS_LATER_CARD: [&str; 3] =
    ["not supported in this architecture", "requires NVIDIA SM", "only supported on"];

/// What `interpreter/server.py` answers.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Interpreted {
    Done,
    /// The programs ran backwards, and one waited for an earlier one.
    Stuck,
    Rejected(Rejection),
    /// Of a survey, for each launch.
    Counts(Value),
}

/// The interpreter has no use for hints, so shapes that differ only in those share a compile.
pub(crate) fn without_hints(unit: &Unit) -> Unit {
    let mut unit = unit.clone();
    for argument in unit.entries.iter_mut().flat_map(|entry| &mut entry.arguments) {
        if let Specialized::Scalar { aligned, .. } = argument {
            *aligned = false;
        }
    }
    unit
}

impl TritonCompiler {
    /// As [`Self::compile`], but the image's bytes are the unit itself, as JSON.
    pub(crate) fn compile_for_interpreter(&self, unit: &Unit, limit: Duration) -> Outcome<Option<Image>> {
        let mut image = match self.compile(unit, DeviceInfo::emulator().compute_capability, limit) {
            Ok(Some(image)) => image,
            Err(Fault::Kernel(Rejection { reason, .. }))
                if NEEDS_LATER_CARD.iter().any(|words| reason.contains(words)) =>
            {
                let reason = format!(
                    "the emulator stands in for an Ampere card, and this needs a later GPU: {reason}"
                );
                return Err(Fault::kernel(Verdict::Unsupported, reason));
            }
            other => return other,
        };
        image.bytes = serde_json::to_vec(unit).context("cannot describe the kernel")?;
        image.kernels.iter_mut().for_each(|kernel| kernel.resources = None);
        Ok(Some(image))
    }
}

/// Its process starts with the first request, and again after one that it did not survive.
pub(crate) struct TritonInterpreter {
    /// The file that tensors pass through.
    exchange: PathBuf,
    script: Option<Script>,
}

impl TritonInterpreter {
    pub(crate) fn new(exchange: PathBuf) -> Self {
        Self { exchange, script: None }
    }

    pub(crate) fn ask(
        &mut self,
        installation: &Installation,
        request: &Value,
        limit: Duration,
    ) -> Outcome<Interpreted> {
        let mut script = self.script.take().map_or_else(|| self.start(installation), Ok)?;
        let answer = script.ask(request, limit).map_err(|failure| match failure {
            Unanswered::Timeout => Fault::kernel(
                Verdict::Timeout,
                format!(
                    "Triton's interpreter was still running after {:.0} s\n\
                     help: look for an endless loop; the interpreter is slow on small blocks, and --timeout raises the limit",
                    limit.as_secs_f64()
                ),
            ),
            Unanswered::Stopped(words) => Fault::kernel(Verdict::Crashed, format!("Triton's interpreter died: {words}")),
        })?;
        self.script = Some(script);
        Ok(answer)
    }

    /// Python must be started as a program, so it gives up starting others only once it runs.
    fn start(&self, installation: &Installation) -> Result<Script> {
        let exchange = std::path::absolute(&self.exchange)?;
        let folder = exchange.parent().unwrap_or(&exchange);
        let mut script = Script::start(installation, "kopt_triton.interpreter", folder, &[&exchange])?;
        let greeting = json!({"exchange": exchange, "filter": confine::filter_of_spawning()});
        match script.ask::<Interpreted>(&greeting, START_LIMIT) {
            Ok(_) => Ok(script),
            Err(failure) => Err(anyhow!(
                "the interpreter of {} did not start: {}\nhelp: it needs NumPy; pip install numpy",
                installation.describe(),
                if let Unanswered::Stopped(words) = &failure { words } else { "it gave no answer" }
            )),
        }
    }
}
