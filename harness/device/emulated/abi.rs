//! The layouts of `runtime/job.h`.

use std::ffi::c_char;
use std::sync::atomic::AtomicU64;

/// `kopt_max_arguments` in `include/kopt_runtime.h`.
pub(super) const MAX_ARGUMENTS: usize = 256;

pub(super) type Run = unsafe extern "C" fn(*const Job, *mut Report);

#[repr(u64)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    Input,
    Output,
    Constant,
    Shared,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub start: u64,
    pub bytes: u64,
    pub space: Space,
}

#[repr(C)]
pub(super) struct Progress {
    pub next_block: AtomicU64,
    pub first_faulty_block: AtomicU64,
}

#[repr(C)]
pub(super) struct Job {
    pub entry: u64,
    pub arguments: *const u64,
    pub argument_count: u64,
    pub regions: *const Region,
    pub region_count: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stacks: u64,
    pub stack_bytes: u64,
    pub progress: *const Progress,
    pub end_block: u64,
    pub blocks_per_claim: u64,
    pub traced_threads: u64,
    pub event_budget: u64,
    pub garbage: u64,
    pub backwards: u32,
    pub watches_global: u32,
}

/// The values of [`Report::problem`].
pub(super) mod problem {
    pub(crate) const NONE: u32 = 0;
    pub(crate) const OUT_OF_BOUNDS: u32 = 1;
    pub(crate) const MISALIGNED: u32 = 2;
    pub(crate) const READ_ONLY: u32 = 3;
    pub(crate) const RACE: u32 = 4;
    pub(crate) const DIVERGENT_BARRIER: u32 = 5;
    pub(crate) const DEADLOCK: u32 = 6;
    pub(crate) const BAD_MASK: u32 = 7;
    pub(crate) const TRAP: u32 = 8;
    pub(crate) const OUT_OF_MEMORY: u32 = 9;
    pub(crate) const CUT: u32 = 10;
    pub(crate) const GLOBAL_RACE: u32 = 11;
    pub(crate) const STUCK: u32 = 12;
}

/// The first value of [`Report::kind`] that is an atomic.
pub(super) const ATOMIC_KINDS: u8 = 4;

#[repr(C)]
#[derive(Debug, Clone, Copy, Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct Counts {
    pub global_accesses: u64,
    pub shared_accesses: u64,
    pub local_accesses: u64,
    pub waits: u64,
    pub threads: u64,
    pub longest_warp_requests: u64,
    pub wavefronts: u64,
    pub read_sectors: u64,
    pub written_sectors: u64,
    pub distinct_sectors: u64,
    pub sectors: u64,
    pub least_sectors: u64,
    pub bank_turns: u64,
    pub least_bank_turns: u64,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Report {
    pub problem: u32,
    pub thread: u32,
    pub other_thread: u32,
    pub write: u32,
    pub other_write: u32,
    pub line: u32,
    pub other_line: u32,
    pub mask: u32,
    pub kind: u8,
    pub other_kind: u8,
    pub signalled: u8,
    pub block: u64,
    pub other_block: u64,
    pub address: u64,
    pub bytes: u64,
    pub text: *const c_char,
    pub counts: Counts,
}
