//! The ways in which a workload, or a part of one, can be given.
//!
//! To add one, write a file with a `read` function, and put that in [`READERS`].

pub(super) mod baseline;
pub(super) mod builtin;
pub(super) mod cases;
mod config;
pub(super) mod definition;
pub(super) mod imports;
mod manifest;
pub(super) mod original_run;
mod project;
pub(super) mod script;
pub(super) mod tensor_file;

use anyhow::Result;

use super::parts::Parts;

/// Each takes what is in its own form from the parts, adds what it learns, and otherwise does nothing.
/// They run in this order, so each sees what those above it found.
pub(super) const READERS: &[fn(&mut Parts) -> Result<()>] = &[
    builtin::read,
    definition::misplaced::refuse,
    config::read,
    config::read_flags,
    definition::read,
    cases::read,
    script::read,
    baseline::read,
    project::read,
];
