//! The CPU emulator, from CUDA source to values and verdicts.
#![cfg(unix)]

mod compiling;
mod costs;
mod device;
mod faults;
mod features;
mod races;
mod rig;
