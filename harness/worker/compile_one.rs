//! The confined process that compiles one unit.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::orders::Trouble;
use super::toolchain::Toolchain;
use super::wire::send;
use crate::compile::{Image, Nvrtc, Unit, screen};
use crate::confine::{self, Policy};
use crate::verdict::Outcome;

#[cfg(target_os = "linux")]
const MAX_MEMORY_BYTES: u64 = 8 << 30;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) toolchain: Toolchain,
    pub(super) unit: Unit,
    pub(super) scratch: PathBuf,
    pub(super) limit: Duration,
}

pub(super) fn serve() -> Result<()> {
    let order: Order = serde_json::from_reader(std::io::stdin().lock())?;
    limit_resources(order.limit);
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

/// The host compiler's own children inherit these.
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
