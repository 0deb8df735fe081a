//! The user's hard limits on what a candidate may take of an SM.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::device::DeviceInfo;
use super::geometry::Geometry;
use super::resources::Resources;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub max_registers: Option<u32>,
    /// Static and dynamic together.
    pub max_shared_bytes: Option<u32>,
}

impl Limits {
    /// The device as plans see it, so that `MAX_SHARED` is the user's limit.
    pub fn narrow(self, device: &DeviceInfo) -> DeviceInfo {
        let most =
            device.max_shared_memory_per_block_optin_bytes.min(self.max_shared_bytes.unwrap_or(u32::MAX));
        DeviceInfo { max_shared_memory_per_block_optin_bytes: most, ..device.clone() }
    }

    /// Reads the compiled code's own figures, since `__launch_bounds__` overrides the compiler's register cap.
    pub(crate) fn check(self, kernel: &str, used: Resources, geometry: Geometry) -> Result<()> {
        let (registers, shared) = (used.registers, used.static_shared_bytes + geometry.shared_memory_bytes);
        if let Some(most) = self.max_registers {
            ensure!(
                registers <= most,
                "`{kernel}` uses {registers} registers, and the user allows {most}\nhelp: drop its __launch_bounds__, or ask there for more blocks an SM"
            );
        }
        if let Some(most) = self.max_shared_bytes {
            ensure!(
                shared <= most,
                "`{kernel}` uses {shared} bytes of shared memory, and the user allows {most}"
            );
        }
        Ok(())
    }
}
