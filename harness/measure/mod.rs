//! How fast a kernel is, and whether it is faster than another.

mod paired;
mod statistics;
mod timing;

pub(crate) use paired::compare;
pub use paired::{Comparison, Standing};
pub use statistics::{Ratio, geometric_mean};
pub use timing::Sampling;
pub(crate) use timing::time_checked;
