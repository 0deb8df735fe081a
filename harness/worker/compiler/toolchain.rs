//! Finds or installs the compiler for a device.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::device::cuda::driver_version;
use crate::device::emulated::HostCompiler;
use crate::lang::cuda::{self, Toolkit};
use crate::spec::{ComputeCapability, DeviceInfo};

/// More than the files of any ordinary compile.
const ROOM_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Toolchain {
    Nvrtc { toolkit: Toolkit, capability: ComputeCapability },
    Host { compiler: HostCompiler, prepared: PathBuf },
}

/// The compiler for a device, with its name.
pub(crate) fn toolchain(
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
    nvrtc(device.compute_capability, driver, driver.filter(|_| !offline), notice)
}

/// An NVRTC whose cubins `driver` loads. If there is none, it downloads the `release`, if it is given one.
pub(crate) fn nvrtc(
    capability: ComputeCapability,
    driver: Option<(u32, u32)>,
    release: Option<(u32, u32)>,
    notice: &dyn Fn(&str),
) -> Result<(Toolchain, String)> {
    let release = release.filter(|_| std::env::var_os("KOPT_CUDA_HOME").is_none());
    let toolkit = match (Toolkit::find(driver), release) {
        (Err(_), Some(release)) => cuda::install(release, notice)?,
        // PyTorch's wheels, say, have NVRTC but not all of its headers. They beat having nothing.
        (Ok(partial), Some(release)) if !partial.missing().is_empty() => cuda::install(release, notice)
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
    Ok((Toolchain::Nvrtc { toolkit, capability }, name))
}

/// A full disk must not be blamed on a kernel. The log cannot tell, since a kernel can write anything there.
pub(crate) fn check_room(folder: &Path) -> Result<()> {
    let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![0xA5; ROOM_BYTES]));
    written.map_err(|error| {
        let folder = folder.display();
        anyhow!("the compiler has no room in {folder}: {error}\nhelp: free some space, or set TMPDIR")
    })
}
