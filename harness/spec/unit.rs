//! What goes into a compiler.

use serde::{Deserialize, Serialize};

/// One configuration of one kernel file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unit {
    /// The file with its macros defined. `#line` keeps the author's line numbers.
    pub source: String,
    /// The kernels to launch, as C++ names them: `k`, `ns::k` or `k<float, TILE>`.
    pub kernels: Vec<String>,
    /// A kernel's `__launch_bounds__` overrides this.
    pub max_registers: Option<u32>,
}
