//! Compiles a [`Unit`] of Triton to a cubin, in confined interpreters that are kept for the next one.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::json;

use super::{Installation, Script, Unanswered};
use crate::lang::cuda::resources_of;
use crate::lang::{Image, Kernel, Unit};
use crate::spec::{ComputeCapability, Fault, Outcome, Verdict};

/// Each takes about 100 MB. More are started while that many compile at once.
const KEPT_INTERPRETERS: usize = 32;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Built {
        #[serde(with = "crate::support::base64_bytes")]
        cubin: Vec<u8>,
        kernels: Vec<Kernel>,
        ptx: String,
        /// Of ptxas.
        report: String,
        warnings: String,
    },
    Refused(String),
}

pub(crate) struct TritonCompiler {
    python: Option<String>,
    installation: OnceLock<Result<Installation, String>>,
    /// They have imported Triton, and fork for each unit, so none sees what another left.
    idle: Mutex<Vec<Script>>,
}

impl TritonCompiler {
    /// Starts nothing.
    pub(crate) fn new(python: Option<String>) -> Self {
        Self { python, installation: OnceLock::new(), idle: Mutex::default() }
    }

    pub(crate) fn installation(&self) -> Result<&Installation> {
        let find = || Installation::find(self.python.as_deref()).map_err(|error| format!("{error:#}"));
        self.installation.get_or_init(find).as_ref().map_err(|words| anyhow!("{words}"))
    }

    /// `None` if it ran out of time. A unit with no entries is only screened and loaded.
    pub(crate) fn compile(
        &self,
        unit: &Unit,
        card: ComputeCapability,
        limit: Duration,
    ) -> Outcome<Option<Image>> {
        let installation = self.installation()?;
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = idle().pop();
        let mut script = kept.map_or_else(|| Script::start(installation, "kopt_triton.server", &[]), Ok)?;
        let request = json!({
            "source": unit.source.text,
            "entries": unit.entries,
            "capability": card.number(),
            "max_registers": unit.max_registers,
        });
        let answer = match script.ask(&request, limit) {
            Ok(answer) => answer,
            Err(Unanswered::Timeout) => return Ok(None),
            Err(Unanswered::Stopped(words)) => {
                let help = "help: check that this Python can `import triton`, or name another with --python";
                return Err(anyhow!("{} stopped: {words}\n{help}", installation.describe()).into());
            }
        };
        if idle().len() < KEPT_INTERPRETERS {
            idle().push(script);
        }
        match answer {
            Answer::Refused(reason) => Err(Fault::kernel(Verdict::CompileError, reason)),
            Answer::Built { cubin, mut kernels, ptx, report, warnings } => {
                kernels
                    .iter_mut()
                    .for_each(|kernel| kernel.resources = resources_of(&report, &ptx, &kernel.symbol));
                Ok(Some(Image { bytes: cubin, kernels, constants: Vec::new(), log: warnings }))
            }
        }
    }
}
