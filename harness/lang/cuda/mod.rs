//! CUDA C++: how it is read and taught, and how NVRTC compiles it.

mod api;
mod blocks;
mod code;
mod delays;
mod install;
mod language;
mod nvrtc;
mod reach;
mod screen;
mod source;
mod structs;
mod toolkit;

pub(crate) use blocks::{FILES as BLOCKS, uses_products};
pub use blocks::{fold_header, hash_of_header, inline_header, inline_header_for};
pub use code::lacks_a_declaration;
pub use delays::{SCHEDULE_SYMBOL, with_delays};
pub use language::CUDA;
pub use nvrtc::{Nvrtc, implied_headers};
pub(crate) use nvrtc::{global_symbols, resources_of};
pub use reach::{
    Extracted, extract_kernel, extract_reference, has_quoted_host_code, header_markers, narrow_to_plan,
    several_kernels, with_first_lines,
};
pub use screen::screen;
pub(crate) use structs::{decode_parameters, describer_for};
pub use toolkit::{Fit, Toolkit, cache_dir};
