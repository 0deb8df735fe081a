//! A kernel's error beside that of plain arithmetic.

use serde::{Deserialize, Serialize};

/// The kernel's error and that of plain arithmetic, on the input where their ratio is greatest. Each is the
/// root mean square of the elements' errors, as shares of their own size or their row's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    pub error: f64,
    pub plain_error: f64,
    /// `error` over `plain_error`, or over half an ulp if that is more.
    pub ratio: f64,
    /// What stood for plain arithmetic.
    pub plain: String,
    pub output: String,
    pub input: String,
    /// The type that the kernel computes in, if it is narrower than the workload allows.
    pub narrower_type: Option<String>,
}

impl Accuracy {
    pub fn words(&self) -> String {
        let Self { error, plain_error, plain, output, .. } = self;
        format!("the error of `{output}` is {error:.1e}, beside {plain_error:.1e} for {plain}")
    }
}
