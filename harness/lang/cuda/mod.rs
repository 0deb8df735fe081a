//! Compiles CUDA source with NVRTC.

mod api;
mod blocks;
mod install;
mod nvrtc;
mod screen;
mod source;
mod structs;
mod toolkit;

pub(crate) use blocks::HEADER as BLOCKS_HEADER;
pub use blocks::{fold_header, inline_header};
pub(super) use install::find_or_install;
pub use install::install;
pub use nvrtc::{Nvrtc, implied_headers};
pub use screen::screen;
pub(crate) use structs::{decode_parameters, describer_for};
pub use toolkit::{Toolkit, cache_dir};
