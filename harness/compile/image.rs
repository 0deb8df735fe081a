//! What goes into a compiler, and what comes out.

use serde::{Deserialize, Serialize};

use crate::device::ComputeCapability;
use crate::spec::DType;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Gpu(ComputeCapability),
    Emulator,
}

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

/// A cubin, or a shared library for the emulator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    #[serde(with = "crate::base64_bytes")]
    pub bytes: Vec<u8>,
    /// In the order of [`Unit::kernels`].
    pub kernels: Vec<Kernel>,
    /// Symbols of `const __device__` data, which a card must check for writes through a cast.
    pub constants: Vec<String>,
    /// The compiler's warnings.
    pub log: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub symbol: String,
    pub parameters: Vec<Parameter>,
    /// Absent on the emulator.
    pub resources: Option<Resources>,
}

/// A kernel parameter, as the compiler sees it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parameter {
    /// `element` is absent for `void`, vector types and structs.
    Pointer {
        element: Option<DType>,
    },
    Scalar(DType),
    TensorMap,
    Struct {
        bytes: usize,
        /// Each with its offset. Those of inner structs and arrays are spliced in.
        fields: Vec<(usize, Parameter)>,
    },
    Other,
}

impl Parameter {
    /// Decodes a number from `include/kopt_parameters.h`.
    pub(super) fn from_code(code: u32) -> Self {
        let dtype = DType::from_index(code as usize % 100);
        match (code / 100, dtype) {
            (0, Some(dtype)) => Self::Scalar(dtype),
            (1, element) => Self::Pointer { element },
            (2, _) => Self::TensorMap,
            _ => Self::Other,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub registers: u32,
    pub static_shared_bytes: u32,
    pub stack_bytes: u32,
    pub spill_store_bytes: u32,
    pub spill_load_bytes: u32,
    #[serde(default)]
    pub code: Option<Code>,
}

/// What a kernel's PTX holds, less any function that it calls and does not inline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// From global memory.
    pub widest_load_bytes: u32,
    /// By `cp.async` or TMA.
    pub async_copies: u32,
    pub tensor_instructions: u32,
    pub float64_instructions: u32,
}
