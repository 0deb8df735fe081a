//! Workers, leased to runs.

mod lease;
mod profiler;
mod slot;

pub(crate) use lease::WorkerLease;
pub(crate) use slot::WorkerSlot;
