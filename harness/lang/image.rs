//! What comes out of a compiler.

use serde::{Deserialize, Serialize};

use crate::spec::{Convention, DType, Resources};

/// A cubin, or a shared library for the emulator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Image {
    #[serde(with = "crate::support::base64_bytes")]
    pub bytes: Vec<u8>,
    /// In the order of [`super::Unit::kernels`].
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
    /// Of a Triton function in a cubin, whose `parameters` are not those of the plan's launch.
    pub convention: Option<Convention>,
}

impl Kernel {
    /// Those of an image's kernels. There are none where the plan's launches are already whole.
    pub fn conventions(kernels: &[Self]) -> Vec<&Convention> {
        kernels.iter().filter_map(|kernel| kernel.convention.as_ref()).collect()
    }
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
