//! How fast a kernel is, and whether it is faster than another.

mod baselines;
mod ceilings;
mod counters;
mod paired;
mod race;
mod roofline;
mod statistics;
mod timing;

pub use baselines::{Baselines, TorchTimes, Transfer};
pub use ceilings::Ceilings;
pub use counters::{Counters, Report};
pub(crate) use paired::compare;
pub use paired::{Comparison, Standing};
pub(crate) use race::{race, screen};
pub use roofline::{Bound, Roofline};
pub(crate) use statistics::weighted_mean;
pub use statistics::{Ratio, geometric_mean};
pub(crate) use timing::time_checked;
