//! Compiles each unit in a confined process of its own, which can be killed.

pub(super) mod confined;
mod toolchain;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use tracing::{Span, debug_span};

use super::cache::Cache;
use crate::device::cuda::driver_version;
use crate::device::emulated::CompilerKilled;
use crate::lang::triton::{Installation, TritonCompiler, without_hints};
use crate::lang::{Compilers, Image, Language, TRITON, Unit};
use crate::spec::{ComputeCapability, Fault, Outcome, Verdict};
use crate::support::process;
use crate::support::temp_folder::TempFolder;
use confined::{CompileRequest, Compiled};
use toolchain::{Toolchain, check_room};

pub(super) use toolchain::toolchain;

const REMEMBERED_IMAGES: usize = 256;

/// Compiles for a card that need not be here, on a machine that need not have a driver. `python` is for Triton.
pub fn compile_for(
    capability: ComputeCapability,
    units: &[Unit],
    offline: bool,
    python: Option<&str>,
    notice: &dyn Fn(&str),
) -> Result<Vec<Image>> {
    // A driver that is too old for kopt will not be the one that loads them.
    let (folder, driver) = (TempFolder::private()?, driver_version().filter(|(major, _)| *major >= 12));
    let toolchain = Toolchain::Gpu(Compilers::find(capability, driver, offline, notice)?);
    Compiler::new(toolchain, folder.path(), Duration::from_secs(600), python).compile(units).map_err(
        |fault| match fault {
            Fault::Kernel(rejection) => anyhow!(
                "the kernel does not compile for {}:\n{}",
                capability.architecture(),
                rejection.reason
            ),
            Fault::Harness(error) => error,
            Fault::OutOfMemory(_) => anyhow!("the compiler ran out of memory"),
        },
    )
}

pub(super) struct Compiler {
    toolchain: Toolchain,
    triton: TritonCompiler,
    folder: PathBuf,
    limit: Duration,
    /// A slot is locked while its unit compiles, so that two threads never compile the same.
    images: Mutex<HashMap<Unit, Arc<Mutex<Option<Image>>>>>,
}

impl Compiler {
    pub(super) fn new(toolchain: Toolchain, folder: &Path, limit: Duration, python: Option<&str>) -> Self {
        let triton = TritonCompiler::new(python, folder);
        Self { toolchain, triton, folder: folder.into(), limit, images: Mutex::default() }
    }

    pub(super) fn library_folders(&self) -> Vec<PathBuf> {
        let Toolchain::Gpu(compilers) = &self.toolchain else { return Vec::new() };
        compilers.library_folders()
    }

    pub(super) fn triton_installation(&self) -> Result<&Installation> {
        self.triton.installation()
    }

    /// The name and version of what compiles this source, unless that is the toolchain.
    pub(super) fn own_name(&self, source: &str) -> Option<String> {
        let triton = (Language::of(source) == &TRITON).then(|| self.triton.installation())?;
        Some(triton.map_or(TRITON.name.into(), |found| format!("{} {}", TRITON.name, found.version)))
    }

    pub(super) fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        let span = Span::current();
        let one = |unit| span.in_scope(|| self.cached(unit, self.limit));
        units.par_iter().map(one).collect::<Vec<_>>().into_iter().collect()
    }

    /// From memory, else from the disk, else compiled within `limit` and the user's own.
    pub(super) fn cached(&self, unit: &Unit, limit: Duration) -> Outcome<Image> {
        let general = matches!(self.toolchain, Toolchain::Host { .. }).then(|| without_hints(unit));
        let unit = general.as_ref().unwrap_or(unit);
        let slot = {
            let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
            if images.len() > REMEMBERED_IMAGES {
                images.clear();
            }
            images.entry(unit.clone()).or_default().clone()
        };
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        // The emulator's images are native code, which is not left lying in the user's folders.
        let disk = match &self.toolchain {
            Toolchain::Gpu(compilers) if unit.source.language == &TRITON => {
                Some(Cache::of_compile(&(self.triton.installation()?, compilers.capability(), unit)))
            }
            Toolchain::Gpu(_) => Some(Cache::of_compile(&(&self.toolchain, unit))),
            Toolchain::Host { .. } => None,
        };
        let image = match slot.take().or_else(|| disk.as_ref()?.get()) {
            Some(image) => image,
            None => self
                .compile_one(unit, limit.min(self.limit))
                .or_else(|fault| {
                    check_room(&self.folder)?;
                    Err(fault)
                })
                .inspect(|image| disk.iter().for_each(|disk| disk.put(image)))?,
        };
        Ok(slot.insert(image).clone())
    }

    fn compile_one(&self, unit: &Unit, limit: Duration) -> Outcome<Image> {
        let _span = debug_span!("compile", kernels = unit.kernels.join(", ")).entered();
        if unit.source.language == &TRITON {
            let image = match &self.toolchain {
                Toolchain::Gpu(compilers) => self.triton.compile(unit, compilers.capability(), limit),
                Toolchain::Host { .. } => self.triton.compile_for_interpreter(unit, limit),
            };
            return image?.ok_or_else(|| too_slow(limit));
        }
        let scratch =
            tempfile::tempdir_in(&self.folder).context("cannot make a temporary folder for the compiler")?;
        let request = CompileRequest {
            toolchain: self.toolchain.clone(),
            unit: unit.clone(),
            scratch: scratch.path().into(),
            limit,
        };
        let attempt = || {
            let mut command = process::kopt_as("compiler")?;
            command.current_dir(scratch.path()).env("TMPDIR", scratch.path()).env_remove("HOME");
            let input = serde_json::to_vec(&request).context("cannot describe the compile")?;
            let ended = process::run(command, input, limit)?;
            anyhow::Ok((serde_json::from_slice(&ended.stdout).ok(), ended))
        };
        let (mut answer, mut ended) = attempt()?;
        // Only a second kill is taken to be the source's doing.
        if matches!(answer, Some(Compiled::Killed)) || ended.status.is_some_and(process::is_kill) {
            (answer, ended) = attempt()?;
        }
        match (ended.status, answer) {
            (_, Some(Compiled::Done(result))) => result,
            (_, Some(Compiled::Killed)) => {
                Err(Fault::kernel(Verdict::CompileError, CompilerKilled.to_string()))
            }
            (None, _) => Err(too_slow(limit)),
            (Some(status), _) => Err(Fault::kernel(
                Verdict::CompileError,
                format!("the compiler died ({status}). {}", ended.stderr),
            )),
        }
    }
}

fn too_slow(limit: Duration) -> Fault {
    let seconds = limit.as_secs_f64();
    Fault::kernel(
        Verdict::Timeout,
        format!("compiling took more than {seconds} s\nhelp: unroll less, or raise --compile-timeout"),
    )
}
