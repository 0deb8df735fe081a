//! Turns source into an [`Image`], and runs references that are written for PyTorch.

mod compilers;
pub mod cuda;
mod image;
pub mod torch;
mod unit;

pub(crate) use compilers::Compilers;
pub use image::{Image, Kernel, Parameter};
pub use unit::{Language, Source, Unit};
