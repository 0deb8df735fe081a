//! Signatures, tensors, cases, launch plans and expressions. Pure: no I/O and no CUDA.

mod dtype;
mod geometry;
mod text;

pub use dtype::DType;
pub use geometry::{Geometry, TensorMapLayout};
pub use text::{blank_comments, suggestion};
