//! Where kernels run: `--device` and `--worker-command`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;
use kopt_harness::worker::DeviceChoice;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// One worker.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WorkerAddress {
    /// Absent on this machine.
    pub command: Option<String>,
    pub device: Option<Device>,
}

/// A GPU's number, or `cpu`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Device {
    Gpu(u32),
    Cpu,
}

impl From<Device> for DeviceChoice {
    fn from(device: Device) -> Self {
        match device {
            Device::Gpu(ordinal) => Self::Gpu(ordinal),
            Device::Cpu => Self::Cpu,
        }
    }
}

impl FromStr for Device {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().trim_start_matches("cuda:") {
            "cpu" => Ok(Self::Cpu),
            number if let Ok(ordinal) = number.parse() => Ok(Self::Gpu(ordinal)),
            _ => {
                bail!("`{text}` is not a device; give a GPU's number, such as 0, or `cpu` for the emulator")
            }
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(ordinal) => write!(f, "{ordinal}"),
            Self::Cpu => f.write_str("cpu"),
        }
    }
}

impl fmt::Display for WorkerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {}", self.device.unwrap_or(Device::Gpu(0)))?;
        self.command.iter().try_for_each(|command| write!(f, " behind `{command}`"))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Devices {
    /// Never empty.
    Listed(Vec<Device>),
    All,
}

impl Devices {
    pub(crate) fn first(&self) -> Device {
        if let Self::Listed(devices) = self { devices[0] } else { Device::Gpu(0) }
    }
}

impl From<Device> for Devices {
    fn from(device: Device) -> Self {
        Self::Listed(vec![device])
    }
}

impl FromStr for Devices {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let devices = text.split(',').map(str::parse).collect::<Result<IndexSet<Device>>>()?;
        ensure!(
            devices.len() == 1 || !devices.contains(&Device::Cpu),
            "`cpu` has no times, so it cannot be mixed with GPUs"
        );
        Ok(Self::Listed(devices.into_iter().collect()))
    }
}

impl Serialize for Devices {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::All => to.serialize_str("all"),
            Self::Listed(devices) if let [Device::Gpu(ordinal)] = devices[..] => to.serialize_u32(ordinal),
            Self::Listed(devices) => {
                to.serialize_str(&Vec::from_iter(devices.iter().map(Device::to_string)).join(","))
            }
        }
    }
}

impl<'de> Deserialize<'de> for Devices {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        text.trim_matches(['[', ']']).parse().map_err(de::Error::custom)
    }
}

/// Stores a list as null, as its one item, or as an array.
pub(crate) mod one_or_many {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(items: &[String], to: S) -> Result<S::Ok, S::Error> {
        if items.len() > 1 { items.serialize(to) } else { items.first().serialize(to) }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
        match Value::deserialize(from)? {
            Value::Null => Ok(Vec::new()),
            Value::String(one) => Ok(vec![one]),
            many => serde_json::from_value(many).map_err(de::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_stored_as_they_are_read() {
        for (given, stored) in [
            ("1", "1"),
            ("\"cpu\"", "\"cpu\""),
            ("\"ALL\"", "\"all\""),
            ("\"2, 0,2\"", "\"2,0\""),
            ("[0, 1]", "\"0,1\""),
        ] {
            assert_eq!(
                serde_json::to_string(&serde_json::from_str::<Devices>(given).unwrap()).unwrap(),
                stored
            );
        }
        assert!(["", "0,", "0,cpu", "0,all"].iter().all(|text| text.parse::<Devices>().is_err()));
    }
}
