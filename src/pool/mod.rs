//! Workers, leased to runs.
//!
//! A [`WorkerSlot`] is where one worker lives. A run reaches it through a [`WorkerLease`], which starts the worker
//! when it is first needed and lets go of it during each wait for a model. A [`WorkerPool`] spreads runs over slots.

mod counters;
mod lease;
mod slot;
mod spread;

pub(crate) use lease::WorkerLease;
pub(crate) use slot::WorkerSlot;
pub(crate) use spread::WorkerPool;
