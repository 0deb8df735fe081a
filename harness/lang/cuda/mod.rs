//! Compiles CUDA source with NVRTC.

mod install;
mod nvrtc;
mod screen;
mod structs;
mod toolkit;

pub use install::install;
pub use nvrtc::{Nvrtc, implied_headers};
pub use screen::screen;
pub(crate) use structs::{decode_parameters, describer_for};
pub use toolkit::{Toolkit, cache_dir};
