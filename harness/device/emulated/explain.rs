//! Words a fault that the runtime found.

use std::ffi::CStr;

use anyhow::anyhow;

use super::abi::{ATOMIC_KINDS, Region, Report, Space, problem};
use crate::spec::{Fault, Geometry, Verdict};

/// Addresses below this are a null pointer with an index added.
const NULL_BYTES: u64 = 1 << 28;

/// The launch that a report is about.
pub(super) struct FaultSite<'a> {
    pub kernel: &'a str,
    pub geometry: Geometry,
    pub regions: &'a [(&'a str, Region)],
    pub element_bytes: &'a [(&'a str, u64)],
}

impl FaultSite<'_> {
    pub(super) fn explain(&self, report: &Report) -> Fault {
        let Report { line, other_line, mask, bytes, .. } = *report;
        let other = format!("thread {}", coordinates(report.other_thread.into(), self.geometry.block));
        let access = format!("{bytes}-byte {}", if report.write == 0 { "read" } else { "write" });
        let (verdict, what) = match report.problem {
            problem::OUT_OF_BOUNDS if report.address < NULL_BYTES => (
                Verdict::Crashed,
                format!("{access} through a null pointer, at address {:#x}", report.address),
            ),
            problem::OUT_OF_BOUNDS => {
                (Verdict::Crashed, format!("out-of-bounds {access} {}", self.place(report)))
            }
            problem::MISALIGNED => (Verdict::Crashed, format!("misaligned {access} {}", self.place(report))),
            problem::READ_ONLY => match self.nearest(report.address) {
                Some((name, region)) if region.space == Space::Input => {
                    let offset = report.address - region.start;
                    (Verdict::Wrong, format!("writes to input {name}, at byte offset {offset}"))
                }
                _ => (Verdict::Wrong, "writes to constant data, but no state survives a call".into()),
            },
            problem::RACE => {
                let did = if report.other_write == 0 { "read" } else { "wrote" };
                let same_warp = report.thread / 32 == report.other_thread / 32;
                let missing = if same_warp { "__syncwarp() or __syncthreads()" } else { "__syncthreads()" };
                let place = self.place(report);
                (
                    Verdict::Wrong,
                    format!(
                        "shared-memory race: a {access} {place}, which {other} {did} with no {missing} between"
                    ),
                )
            }
            problem::GLOBAL_RACE => (Verdict::Wrong, self.global_race(report, other)),
            problem::DIVERGENT_BARRIER => (
                Verdict::Crashed,
                format!(
                    "divergent barrier: waits at kernel.cu:{line}, while {other} waits at kernel.cu:{other_line}"
                ),
            ),
            problem::DEADLOCK => (
                Verdict::Crashed,
                format!(
                    "deadlock: the warp operation at kernel.cu:{line} waits for lanes of mask {mask:#010x} that never join it"
                ),
            ),
            problem::BAD_MASK => (
                Verdict::Crashed,
                format!(
                    "the warp operation at kernel.cu:{line} has mask {mask:#010x}, which leaves out the calling lane"
                ),
            ),
            problem::TRAP => {
                // SAFETY: a trap's text is a string literal of the library, which is still loaded.
                let text = unsafe { CStr::from_ptr(report.text) }.to_string_lossy();
                (Verdict::Crashed, format!("{text} at kernel.cu:{line}"))
            }
            problem::OUT_OF_MEMORY => return Fault::OutOfMemory(bytes as usize),
            unknown => return anyhow!("the emulator's runtime reported problem {unknown}").into(),
        };
        let block = coordinates(report.block, self.geometry.grid);
        let thread = coordinates(report.thread.into(), self.geometry.block);
        Fault::kernel(verdict, format!("{}, block {block}, thread {thread}: {what}", self.kernel))
    }

    fn global_race(&self, report: &Report, mut other: String) -> String {
        let verb = |kind: u8, write: u32, [atomic, written, read]: [&'static str; 3]| match write {
            _ if kind >= ATOMIC_KINDS => atomic,
            0 => read,
            _ => written,
        };
        let does = verb(report.kind, report.write, ["an atomic on", "a write to", "a read of"]);
        let did = verb(report.other_kind, report.other_write, ["used an atomic on", "wrote", "read"]);
        let same_block = report.block == report.other_block;
        if !same_block {
            other += &format!(" of block {}", coordinates(report.other_block, self.geometry.grid));
        }
        let help = if same_block {
            "threads that update one element need atomics; otherwise put a __syncthreads() between the two, \
             or a __syncwarp() within a warp"
        } else if report.signalled != 0 && report.kind < ATOMIC_KINDS {
            "a flag or a counter orders only what a __threadfence() came after; write the data, then \
             __threadfence() and __syncthreads(), and only then signal"
        } else {
            "blocks run in any order; use atomics where several update one element, and clear or produce \
             what other blocks use in an earlier launch"
        };
        format!(
            "global-memory race: {does} {}, which {other} {did}, and nothing orders the two\nhelp: {help}",
            self.element(report.address)
        )
    }

    fn element(&self, address: u64) -> String {
        let Some((name, region)) = self.nearest(address) else { return format!("address {address:#x}") };
        let offset = address - region.start;
        match self.element_bytes.iter().find(|(known, _)| *known == name) {
            Some((_, bytes)) => format!("{name}[{}]", offset / bytes),
            None => format!("byte {offset} of `{name}`"),
        }
    }

    fn nearest(&self, address: u64) -> Option<(&str, Region)> {
        let distance = |region: &Region| {
            region
                .start
                .saturating_sub(address)
                .max(address.saturating_add(1).saturating_sub(region.start + region.bytes))
        };
        self.regions.iter().min_by_key(|(_, region)| distance(region)).copied()
    }

    fn place(&self, report: &Report) -> String {
        let Some((name, region)) = self.nearest(report.address) else {
            return format!("at address {:#x}", report.address);
        };
        let offset = report.address.wrapping_sub(region.start) as i64;
        let name = match (region.space, name.contains(' ')) {
            (_, true) => name.to_owned(),
            (Space::Shared, _) => format!("shared `{name}`"),
            _ => format!("`{name}`"),
        };
        format!("at byte offset {offset} of {name} ({} bytes)", region.bytes)
    }
}

/// A linear index as CUDA's coordinates, or as it is in one dimension.
fn coordinates(index: u64, dimensions: [u32; 3]) -> String {
    match dimensions.map(u64::from) {
        [_, 1, 1] => index.to_string(),
        [x, y, _] => format!("({}, {}, {})", index % x, index / x % y, index / x / y),
    }
}
