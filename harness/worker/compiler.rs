//! Compiles each unit in a confined process of its own, which can be killed.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::process;
use super::protocol::{Trouble, send};
use crate::compile::{self, Image, Nvrtc, Toolkit, Unit, screen};
use crate::confine::{self, Policy};
use crate::device::cuda::driver_version;
use crate::device::emulated::HostCompiler;
use crate::device::{ComputeCapability, DeviceInfo};
use crate::verdict::{Fault, Outcome, Verdict};

const REMEMBERED_IMAGES: usize = 256;
/// More than the files of any ordinary compile.
const ROOM_BYTES: usize = 4 << 20;
#[cfg(target_os = "linux")]
const MAX_MEMORY_BYTES: u64 = 8 << 30;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Toolchain {
    Nvrtc { toolkit: Toolkit, capability: ComputeCapability },
    Host { compiler: HostCompiler, prepared: PathBuf },
}

/// The compiler for a device, with its name.
pub(super) fn toolchain(
    device: &DeviceInfo,
    offline: bool,
    folder: &Path,
    notice: &dyn Fn(&str),
) -> Result<(Toolchain, String)> {
    if device.emulated {
        let (compiler, prepared) = (HostCompiler::find()?, folder.join("emulator"));
        std::fs::create_dir_all(&prepared)?;
        compiler.prepare(&prepared).or_else(|error| check_room(folder).and(Err(error)))?;
        return Ok((Toolchain::Host { compiler, prepared }, "the host's C++ compiler".into()));
    }
    let driver = driver_version();
    let may_install = !offline && std::env::var_os("KOPT_CUDA_HOME").is_none();
    let toolkit = match (Toolkit::find(driver), driver.filter(|_| may_install)) {
        (Err(_), Some(driver)) => compile::install(driver, notice)?,
        // PyTorch's wheels, say, have NVRTC but not all of its headers. They beat having nothing.
        (Ok(partial), Some(driver)) if !partial.missing().is_empty() => compile::install(driver, notice)
            .unwrap_or_else(|error| {
                notice(&format!(
                    "going on with an NVRTC that lacks {}: {error:#}",
                    partial.missing().join(", ")
                ));
                partial
            }),
        (found, _) => found?,
    };
    let name = format!("NVRTC {}.{}", toolkit.version.0, toolkit.version.1);
    Ok((Toolchain::Nvrtc { toolkit, capability: device.compute_capability }, name))
}

/// A full disk must not be blamed on a kernel. The log cannot tell, since a kernel can write anything there.
fn check_room(folder: &Path) -> Result<()> {
    let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![0xA5; ROOM_BYTES]));
    written.map_err(|error| {
        let folder = folder.display();
        anyhow!("the compiler has no room in {folder}: {error}\nhelp: free some space, or set TMPDIR")
    })
}

#[derive(Serialize, Deserialize)]
struct Order {
    toolchain: Toolchain,
    unit: Unit,
    scratch: PathBuf,
    limit: Duration,
}

pub(super) struct Compiler {
    toolchain: Toolchain,
    folder: PathBuf,
    limit: Duration,
    /// A slot is locked while its unit compiles, so that two threads never compile the same.
    images: Mutex<HashMap<Unit, Arc<Mutex<Option<Image>>>>>,
}

impl Compiler {
    pub(super) fn new(toolchain: Toolchain, folder: &Path, limit: Duration) -> Self {
        Self { toolchain, folder: folder.into(), limit, images: Mutex::default() }
    }

    /// Beside NVRTC in a toolkit or in CUDA 13's wheels, and in a package of its own in CUDA 12's.
    pub(super) fn library_folders(&self) -> Vec<PathBuf> {
        let Toolchain::Nvrtc { toolkit, .. } = &self.toolchain else { return Vec::new() };
        toolkit
            .library
            .parent()
            .into_iter()
            .flat_map(|folder| {
                [folder.into(), folder.join("../../cublas/lib"), folder.join("../../cublas/bin")]
            })
            .collect()
    }

    pub(super) fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        units.par_iter().map(|unit| self.cached(unit, self.limit)).collect::<Vec<_>>().into_iter().collect()
    }

    /// From memory, else from the disk, else compiled within `limit` and the user's own.
    pub(super) fn cached(&self, unit: &Unit, limit: Duration) -> Outcome<Image> {
        let slot = {
            let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
            if images.len() > REMEMBERED_IMAGES {
                images.clear();
            }
            images.entry(unit.clone()).or_default().clone()
        };
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        // The emulator's images are native code, which is not left lying in the user's folders.
        let disk = matches!(self.toolchain, Toolchain::Nvrtc { .. })
            .then(|| Cache::of_compile(&(&self.toolchain, unit)));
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
        let scratch =
            tempfile::tempdir_in(&self.folder).context("cannot make a temporary folder for the compiler")?;
        let order = Order {
            toolchain: self.toolchain.clone(),
            unit: unit.clone(),
            scratch: scratch.path().into(),
            limit,
        };
        let attempt = || {
            let mut command = process::kopt_as("compiler")?;
            command.current_dir(scratch.path()).env("TMPDIR", scratch.path()).env_remove("HOME");
            process::run(command, serde_json::to_vec(&order).context("cannot describe the compile")?, limit)
        };
        let mut ended = attempt()?;
        // Only a second kill is taken to be the source's doing.
        if ended.status.is_some_and(process::is_kill) {
            ended = attempt()?;
        }
        match (ended.status, serde_json::from_slice::<Result<Image, Trouble>>(&ended.stdout)) {
            (_, Ok(result)) => Ok(result?),
            (None, _) => Err(Fault::kernel(
                Verdict::Timeout,
                format!(
                    "compiling took more than {} s\nhelp: unroll less, or raise --compile-timeout",
                    limit.as_secs_f64()
                ),
            )),
            (Some(status), _) => Err(Fault::kernel(
                Verdict::CompileError,
                format!("the compiler died ({status}). {}", ended.stderr),
            )),
        }
    }
}

pub(super) fn serve() -> Result<()> {
    let order: Order = serde_json::from_reader(std::io::stdin().lock())?;
    limit_resources(order.limit);
    process::take_group_along();
    send(&mut std::io::stdout(), &compile_here(&order).map_err(Trouble::from))
}

/// Where the process cannot be confined, `screen` alone keeps the user's files out of the log. That is
/// not proof against the host's assembler, but there an emulated kernel could open them itself.
fn compile_here(Order { toolchain, unit, scratch, .. }: &Order) -> Outcome<Image> {
    match toolchain {
        Toolchain::Nvrtc { toolkit, capability } => {
            let nvrtc = Nvrtc::open(toolkit)?;
            confine::this_process(&Policy { read: toolkit.readable(), write: Vec::new(), spawn: false });
            nvrtc.compile(unit, *capability)
        }
        Toolchain::Host { compiler, prepared } => {
            screen(&unit.source)?;
            let read = [compiler.readable(), vec![prepared.clone(), scratch.clone()]].concat();
            confine::this_process(&Policy { read, write: vec![scratch.clone()], spawn: true });
            compiler.compile(unit, prepared, scratch)
        }
    }
}

/// The host compiler's own children inherit these, so they end even if the supervisor is killed.
#[cfg(target_os = "linux")]
fn limit_resources(time: Duration) {
    for (resource, limit) in
        [(libc::RLIMIT_CPU, 2 * time.as_secs() + 2), (libc::RLIMIT_DATA, MAX_MEMORY_BYTES)]
    {
        // SAFETY: the pointer is to a temporary that outlives the call.
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) };
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_resources(_: Duration) {}
