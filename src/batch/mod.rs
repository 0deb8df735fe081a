//! Several workloads under one budget, and the model that they came from.

mod amdahl;
mod budget;
mod claim;
mod list;
mod patch;
mod profile;
mod slurm;

pub(crate) use amdahl::Prospect;
pub(crate) use budget::Budget;
pub(crate) use claim::{claim, made_from};
pub(crate) use list::{Item, list, stem};
pub(crate) use patch::{ModelLedger, patch};
pub(crate) use profile::Profile;
pub(crate) use slurm::{Array, Task, job_under_way};
