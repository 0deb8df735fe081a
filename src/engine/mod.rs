//! Takes one run from its request to its winner.

mod ahead;
mod device_change;
mod draft;
mod evaluate;
mod inherit;
pub(crate) mod search;
pub(crate) mod trust;

pub(crate) use inherit::inherit;
