//! Every flag's value. The same names make up a config's `optimizer` object.

mod devices;
mod languages;
mod price;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kopt_harness::lang::Language;
use kopt_harness::spec::{Limits, Precision, Sampling};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use devices::{Device, Devices, WorkerAddress};
pub(crate) use languages::Languages;
pub(crate) use price::Price;

const MAX_PARALLEL: u32 = 8;
const MAX_HINT_BYTES: usize = 16 << 10;
const MAX_LAUNCHES: usize = 1_000_000;
const MAX_SECONDS: f64 = 86_400.0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    #[serde(skip_serializing)]
    pub results_dir: PathBuf,
    /// Absent until a flag, a config or the first worker decides.
    pub device: Option<Devices>,
    /// Absent for that of the initial kernel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<Languages>,
    pub max_iterations: u32,
    pub max_retries: u32,
    pub parallel: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_calls: Option<u32>,
    pub max_minutes: Option<f64>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub price: Option<Price>,
    pub target_speedup: Option<f64>,
    pub ceiling_percent: f64,
    pub hint: Option<String>,
    pub no_memory: bool,
    pub warmup: usize,
    pub iterations: usize,
    pub precision: Precision,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deterministic: bool,
    pub tune_seconds: f64,
    pub max_registers: Option<u32>,
    pub max_shared_bytes: Option<u32>,
    pub share: Option<f64>,
    pub timeout: f64,
    pub compile_timeout: f64,
    /// Absent until it is inferred.
    pub provider: Option<ProviderKind>,
    pub model: Option<String>,
    pub reasoning_effort: Effort,
    pub max_output_tokens: Option<u32>,
    pub base_url: Option<String>,
    pub model_command: Option<String>,
    #[serde(with = "devices::one_or_many")]
    pub worker_command: Vec<String>,
    pub python: Option<String>,
    pub offline: bool,
    pub require_speedup: Option<f64>,
    pub nvidia_research: bool,
    pub use_nsight: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            results_dir: "results".into(),
            device: None,
            language: None,
            max_iterations: 7,
            max_retries: 2,
            parallel: 1,
            max_calls: None,
            max_minutes: None,
            max_tokens: None,
            max_cost: None,
            price: None,
            target_speedup: None,
            ceiling_percent: 97.0,
            hint: None,
            no_memory: false,
            warmup: 10,
            iterations: 100,
            precision: Precision::Full,
            deterministic: false,
            tune_seconds: 10.0,
            max_registers: None,
            max_shared_bytes: None,
            share: None,
            timeout: 20.0,
            compile_timeout: 120.0,
            provider: None,
            model: None,
            reasoning_effort: Effort::Medium,
            max_output_tokens: None,
            base_url: None,
            model_command: None,
            worker_command: Vec::new(),
            python: None,
            offline: false,
            require_speedup: None,
            nvidia_research: false,
            use_nsight: false,
        }
    }
}

impl Settings {
    /// These settings with the given ones put in.
    pub(crate) fn with(&self, given: &Overrides) -> Result<Self> {
        let mut merged = serde_json::to_value(self)?;
        merged["results_dir"] = serde_json::to_value(&self.results_dir)?;
        let given: Map<String, Value> = serde_json::from_value(serde_json::to_value(given)?)?;
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            merged[name] = value;
        }
        let mut merged: Self = serde_json::from_value(merged)?;
        // Zero takes a stored limit away.
        merged.max_calls.take_if(|limit| *limit == 0);
        merged.max_tokens.take_if(|limit| *limit == 0);
        for limit in [&mut merged.max_cost, &mut merged.max_minutes, &mut merged.target_speedup] {
            limit.take_if(|limit| *limit == 0.0);
        }
        merged.validate().map(|()| merged)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            (0.0..=MAX_SECONDS).contains(&self.tune_seconds),
            "`tune-seconds` must be from 0 to {MAX_SECONDS}\nhelp: 0 turns tuning off"
        );
        ensure!(
            self.max_registers.is_none_or(|most| (24..=255).contains(&most)),
            "`max-registers` must be from 24 to 255\nhelp: it counts one thread's registers"
        );
        ensure!(
            self.share.is_none_or(|share| share > 0.0 && share <= 1.0),
            "`share` must be above 0 and at most 1\nhelp: give a fraction, such as 0.3 for 30%"
        );
        ensure!(
            (1..=MAX_LAUNCHES).contains(&self.iterations),
            "`iterations` counts timed launches, and must be at least 1 and at most {MAX_LAUNCHES}"
        );
        ensure!(self.max_output_tokens != Some(0), "`max-output-tokens` must be at least 1");
        ensure!(self.warmup <= MAX_LAUNCHES, "`warmup` must be at most {MAX_LAUNCHES}");
        for (name, seconds) in [("timeout", self.timeout), ("compile-timeout", self.compile_timeout)] {
            ensure!(
                seconds > 0.0 && seconds <= MAX_SECONDS,
                "`{name}` is in seconds, and must be above 0 and at most {MAX_SECONDS}"
            );
        }
        let positive = [
            ("require-speedup", self.require_speedup),
            ("target-speedup", self.target_speedup),
            ("max-minutes", self.max_minutes),
            ("max-cost", self.max_cost),
            ("max-calls", self.max_calls.map(f64::from)),
            ("max-tokens", self.max_tokens.map(|tokens| tokens as f64)),
        ];
        for (name, value) in positive {
            ensure!(value.is_none_or(|value| value > 0.0), "`{name}` must be above 0");
        }
        ensure!((1..=MAX_PARALLEL).contains(&self.parallel), "`parallel` must be from 1 to {MAX_PARALLEL}");
        ensure!(
            (0.0..=100.0).contains(&self.ceiling_percent),
            "`ceiling-percent` must be from 0 to 100\nhelp: 0 never stops there"
        );
        ensure!(
            self.hint.as_ref().is_none_or(|hint| hint.len() <= MAX_HINT_BYTES),
            "the hint is longer than the limit of 16 KiB"
        );
        Ok(())
    }

    /// The worker on which all of a run's times are taken.
    pub(crate) fn home(&self) -> WorkerAddress {
        WorkerAddress {
            command: self.worker_command.first().cloned(),
            device: self.device.as_ref().map(Devices::first),
        }
    }

    /// These settings with one worker.
    pub(crate) fn at(&self, address: &WorkerAddress) -> Self {
        Self {
            device: address.device.map(Into::into),
            worker_command: address.command.iter().cloned().collect(),
            ..self.clone()
        }
    }

    pub(crate) fn has_more_workers(&self) -> bool {
        *self != self.at(&self.home())
    }

    pub(crate) fn check_device(&self) -> Result<()> {
        ensure!(
            self.require_speedup.is_none() || self.home().device != Some(Device::Cpu),
            "--require-speedup needs a GPU: the emulator has no times"
        );
        Ok(())
    }

    pub(crate) fn sampling(&self) -> Sampling {
        Sampling { warmup: self.warmup, launches: self.iterations }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits { max_registers: self.max_registers, max_shared_bytes: self.max_shared_bytes }
    }

    /// What a run's verdicts depend on.
    pub(crate) fn standards(&self) -> (Precision, bool, Limits) {
        (self.precision, self.deterministic, self.limits())
    }

    /// Whether `--language` leaves room for this kernel.
    pub(crate) fn allows(&self, source: &str) -> bool {
        self.language.is_none_or(|asked| asked.list().contains(&Language::of(source)))
    }

    pub(crate) fn has_model(&self) -> bool {
        self.provider.is_some_and(|provider| provider != ProviderKind::None)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProviderKind {
    /// OpenAI's Responses API, or a server that speaks it
    Openai,
    /// Anthropic's Messages API, or a server that speaks it
    Anthropic,
    /// Any Chat Completions server: Ollama, vLLM, llama.cpp, OpenRouter, Gemini, DeepSeek, Azure
    Chat,
    /// Claude Code, with its login and no tools
    Claude,
    /// Codex, likewise
    Codex,
    /// Gemini CLI, likewise
    Gemini,
    /// A program that reads the prompt on stdin and prints the reply
    Command,
    /// Prompts and replies as files, for a person or another agent
    Manual,
    /// No model: the initial kernel, or a built-in workload's own fast one
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// The settings that the user gave for this command.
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
    pub language: Option<Languages>,
    pub max_iterations: Option<u32>,
    pub max_minutes: Option<f64>,
    pub max_tokens: Option<u64>,
    pub max_cost: Option<f64>,
    pub nvidia_research: Option<bool>,
    /// Those that only need passing on.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}
