//! Where things are in a kernel's library. It travels at the end of the image's bytes.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::spec::{DeviceInfo, Fault, Outcome, Verdict};

/// Every offset is from the library's one export, `kopt_run`.
#[derive(Serialize, Deserialize)]
pub(super) struct Layout {
    pub kernels: Vec<Entry>,
    pub constants: Vec<Extent>,
    pub dynamic_shared: u64,
    /// The source says `volatile`, and its compiler cannot tell the hooks which accesses are.
    pub hides_volatile: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    pub offset: u64,
    /// The static shared variables that this kernel can reach.
    pub shared: Vec<Extent>,
    pub uses_atomics: bool,
    pub uses_fences: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Extent {
    pub name: String,
    pub offset: u64,
    pub bytes: u64,
}

impl Layout {
    pub(super) fn attach_to(&self, mut library: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let length = library.len() as u64;
        serde_json::to_writer(&mut library, self)?;
        library.extend(length.to_le_bytes());
        Ok(library)
    }

    /// Splits an image's bytes into the library and its layout.
    pub(super) fn detach(bytes: &[u8]) -> anyhow::Result<(&[u8], Self)> {
        let split = || {
            let (rest, length) = bytes.split_last_chunk()?;
            let (library, json) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            Some((library, serde_json::from_slice(json).ok()?))
        };
        split().context("the image was not compiled for the CPU emulator")
    }
}

impl Entry {
    pub(super) fn check_shared_memory(&self, dynamic: u32) -> Outcome<()> {
        let device = DeviceInfo::emulator();
        let (name, fixed) = (&self.name, self.shared.iter().map(|variable| variable.bytes).sum::<u64>());
        let static_limit = device.max_shared_memory_per_block_bytes;
        let limit = device.max_shared_memory_per_block_optin_bytes;
        let reason = if fixed > u64::from(static_limit) {
            format!(
                "`{name}` has {fixed} bytes of static shared memory, and the limit is {static_limit}\n\
                 help: use `extern __shared__`, and give its size in the `kopt: launch` line"
            )
        } else if fixed + u64::from(dynamic) > u64::from(limit) {
            format!(
                "`{name}` has {fixed} static and {dynamic} dynamic bytes of shared memory, and the limit is {limit}"
            )
        } else {
            return Ok(());
        };
        Err(Fault::kernel(Verdict::CompileError, reason))
    }
}
