//! Turns kernel source into an [`Image`].

mod image;
mod install;
mod nvrtc;
mod screen;
mod structs;
mod toolkit;

pub use image::{Code, Image, Kernel, Parameter, Resources, Target, Unit};
pub use install::install;
pub use nvrtc::{Nvrtc, implied_headers};
pub use screen::screen;
pub(crate) use structs::{decode_parameters, describer_for};
pub use toolkit::{Toolkit, cache_dir};
