//! Turns kernel source into an [`Image`].

mod image;

pub use image::{Image, Kernel, Parameter, Resources, Target, Unit};
