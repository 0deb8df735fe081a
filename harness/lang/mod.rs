//! Turns source into an [`Image`], and runs references that are written for PyTorch.
//!
//! To add a kernel language, write a folder with a [`Language`], and put that in [`LANGUAGES`].

mod compilers;
pub mod cuda;
mod image;
mod language;
pub mod torch;
pub mod triton;
mod unit;

pub(crate) use compilers::Compilers;
pub use cuda::CUDA;
pub use image::{Image, Kernel, Parameter};
pub use language::Language;
pub use triton::TRITON;
pub use unit::{Source, Unit};

/// What a kernel file can be written in. The first is that of any file that no other one claims.
pub static LANGUAGES: &[&Language] = &[&CUDA, &TRITON];
