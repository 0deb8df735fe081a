//! The settings that the user gave for this command.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Devices, Price, ProviderKind};

/// Each is absent unless given, so that a config's or a run's value shows through. The names are those of `Settings`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Overrides {
    pub provider: Option<ProviderKind>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub model_command: Option<String>,
    pub price: Option<Price>,
    pub device: Option<Devices>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub worker_command: Vec<String>,
    pub python: Option<String>,
    pub max_iterations: Option<u32>,
    pub max_minutes: Option<f64>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub nvidia_research: Option<bool>,
    /// Those that only need passing on.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}
