//! Answers one question: is this kernel right, and how fast?
//!
//! **This library is internal to kopt** and changes without notice. kopt's stable interface is its
//! commands and the files that they write.
//!
//! Each module uses only those above it.

/// Blobs, temporary folders, random numbers, confinement and child processes.
pub mod support;

/// Signatures, cases, plans, expressions, a device's limits and verdicts.
pub mod spec;

/// The languages that kernels and references are written in.
pub mod lang;

/// A CUDA card and the CPU emulator, behind one trait.
pub mod device;

/// Buffers, fills, binding and launching.
mod exec;

/// The oracle, tolerances and hidden probes.
pub mod check;

/// Timing, paired comparisons, ceilings, baselines and counters.
pub mod measure;

/// The search of a kernel's `tune` space.
pub mod tune;

/// A kernel's evaluation, from compiling it to its result.
pub mod evaluate;

/// The processes that all of this runs in, and the way to them.
pub mod worker;
