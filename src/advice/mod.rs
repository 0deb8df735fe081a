//! From measurements to a few words on what to change, and the guide that says how.

mod diagnosis;
pub(crate) mod guide;
mod moves;
mod rules;
mod triton;
mod units;
pub(crate) mod words;

pub(crate) use diagnosis::{Diagnosis, Finding};
