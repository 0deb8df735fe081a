//! Turns source into an [`Image`], and runs references that are written for PyTorch.

pub mod cuda;
mod image;
pub mod torch;

pub use image::{Image, Kernel, Parameter};
