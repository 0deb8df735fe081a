//! Takes a kernel through its checks, and holds what they found.

mod evaluation;
mod listed;
mod sequence;
mod slowdowns;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub(crate) use evaluation::Measured;
pub use evaluation::{CaseResult, Evaluation, Spent};
pub use sequence::{Evaluated, Evaluator, Holder};
