//! The CPU emulator, from CUDA source to values and verdicts.
#![cfg(unix)]

#[path = "emulator/compiling.rs"]
mod compiling;
#[path = "emulator/costs.rs"]
mod costs;
#[path = "emulator/device.rs"]
mod device;
#[path = "emulator/faults.rs"]
mod faults;
#[path = "emulator/features.rs"]
mod features;
#[path = "emulator/rig.rs"]
mod rig;
