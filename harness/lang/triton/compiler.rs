//! Compiles a [`Unit`] of Triton to a cubin, in confined interpreters that are kept for the next one.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Deserialize;
use serde_json::json;

use super::{Installation, Script, Unanswered};
use crate::lang::cuda::{global_symbols, resources_of};
use crate::lang::{Image, Kernel, Unit};
use crate::spec::{ComputeCapability, DeviceInfo, Fault, Limits, Outcome, Plan, Scalars, Verdict};
use crate::support::temp_folder::TempFolder;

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
        /// The variables that Triton made, for strings and for the maths library.
        tables: Vec<String>,
    },
    Refused(String),
}

pub(crate) struct TritonCompiler {
    python: Option<String>,
    folder: PathBuf,
    installation: OnceLock<Result<Installation, String>>,
    /// They have imported Triton, and fork for each unit, so none sees what another left.
    idle: Mutex<Vec<Script>>,
}

impl TritonCompiler {
    /// Starts nothing.
    pub(crate) fn new(python: Option<&str>, folder: &Path) -> Self {
        Self {
            python: python.map(Into::into),
            folder: folder.into(),
            installation: OnceLock::new(),
            idle: Mutex::default(),
        }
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
        let mut script =
            kept.map_or_else(|| Script::start(installation, "kopt_triton.server", &self.folder, &[]), Ok)?;
        let request = json!({
            "source": unit.source.text,
            "entries": unit.entries,
            "capability": card.number(),
            "max_shared_bytes": card.max_shared_bytes(),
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
            Answer::Built { cubin, mut kernels, ptx, report, warnings, tables } => {
                if !kernels.is_empty() {
                    refuse_state(&cubin, &tables)?;
                }
                kernels
                    .iter_mut()
                    .for_each(|kernel| kernel.resources = resources_of(&report, &ptx, &kernel.symbol));
                Ok(Some(Image { bytes: cubin, kernels, constants: Vec::new(), log: warnings }))
            }
        }
    }
}

/// Compiles a small kernel, since a package that is merely there may not work. Returns what compiled it.
pub fn try_compiler(python: Option<&str>, card: ComputeCapability) -> Result<String> {
    let source = "# kopt: launch k<<<1>>>(y)\nimport triton\n@triton.jit\ndef k(y):\n    y.store(1.0)\n";
    let plan = Plan::parse(source, &"void k(float* y)".parse()?)?;
    let resolved = plan.resolve(&Scalars::new(), &DeviceInfo::typical(card))?;
    let unit = Unit::new(&plan, &resolved.configuration, resolved.kernels(), Limits::default());
    let folder = TempFolder::private()?;
    let compiler = TritonCompiler::new(python, folder.path());
    let name = compiler.installation()?.describe();
    match compiler.compile(&unit, card, Duration::from_secs(120)) {
        Ok(Some(_)) => Ok(name),
        Err(Fault::Harness(error)) => Err(error),
        Err(Fault::Kernel(rejection)) => {
            Err(anyhow!("{name} cannot compile a test kernel: {}", rejection.reason))
        }
        _ => Err(anyhow!("{name} did not finish a test kernel")),
    }
}

/// Only inline assembly can declare a variable.
fn refuse_state(cubin: &[u8], tables: &[String]) -> Outcome<()> {
    let foreign =
        global_symbols(cubin)?.into_iter().find(|symbol| tables.iter().all(|table| table != symbol));
    foreign.map_or(Ok(()), |symbol| {
        let help = "help: add `# kopt: scratch TYPE name[COUNT]` and pass it in";
        Err(Fault::kernel(
            Verdict::CompileError,
            format!("`{symbol}` is in writable device memory: no state survives a call\n{help}"),
        ))
    })
}
