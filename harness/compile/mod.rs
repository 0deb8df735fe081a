//! Turns kernel source into an [`Image`].

mod image;
mod nvrtc;
mod screen;
mod toolkit;

pub use image::{Image, Kernel, Parameter, Resources, Target, Unit};
pub use nvrtc::Nvrtc;
pub use screen::screen;
pub use toolkit::{Toolkit, cache_dir};
