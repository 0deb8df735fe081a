//! Flags that several commands share. Each is absent unless given, so that a config's value shows through.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use kopt_harness::spec::Precision;
use serde::Serialize;
use serde_json::Value;

use crate::engine::RunOptions;
use crate::settings::{Devices, Effort, Languages, Overrides, Price, ProviderKind};

#[derive(Debug, Clone, Default, clap::Args, Serialize)]
#[command(next_help_heading = "Checking and timing", allow_negative_numbers = true)]
pub(super) struct BenchFlags {
    /// A GPU's number, several as 0,1, `all`, or `cpu` for the emulator [default: 0]
    #[arg(long, value_name = "N,...|all|cpu")]
    device: Option<Devices>,
    /// Untimed launches before the timed ones [default: 10]
    #[arg(long, value_name = "N")]
    warmup: Option<usize>,
    /// Timed launches of each case [default: 100]
    #[arg(long, value_name = "N")]
    iterations: Option<usize>,
    /// The least exact arithmetic to accept [default: full, or tf32-conv for PyTorch code that convolves]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// Refuse a kernel whose results differ in any bit between runs
    #[arg(long)]
    #[serde(skip_serializing_if = "is_off")]
    deterministic: bool,
    /// Refuse a kernel that uses more registers a thread
    #[arg(long, value_name = "N")]
    max_registers: Option<u32>,
    /// Refuse a kernel that uses more shared memory a block
    #[arg(long, value_name = "BYTES")]
    max_shared_bytes: Option<u32>,
    /// Seconds that one call of a kernel may take [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    timeout: Option<f64>,
    /// Seconds that one compile may take [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    compile_timeout: Option<f64>,
    /// A command that runs `kopt worker` where the GPU is, such as 'ssh HOST kopt worker'; repeatable
    #[arg(long, value_name = "CMD")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    worker_command: Vec<String>,
    /// The interpreter for PyTorch code and for Triton; giving it sets a built-in against its own [default: that of kopt's pip install, or python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
    /// Add findings from Nsight Compute's counters, or else from the emulator's counts
    #[arg(long)]
    #[serde(skip_serializing_if = "is_off")]
    use_nsight: bool,
    /// Never download NVRTC
    #[arg(long)]
    #[serde(skip_serializing_if = "is_off")]
    offline: bool,
    /// The seed of inputs and hidden probes, to repeat a result [default: a fresh one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..1 << 53))]
    #[serde(skip)]
    seed: Option<u64>,
}

#[derive(Debug, Clone, Default, clap::Args, Serialize)]
#[command(next_help_heading = "Search")]
pub(super) struct SearchFlags {
    /// What the model writes [default: cuda, or triton if the kernel to start from is in Triton]
    #[arg(long, value_enum)]
    language: Option<Languages>,
    /// Rounds of proposals in all, after the first kernel [default: 7]
    #[arg(long, value_name = "N")]
    max_iterations: Option<u32>,
    /// Repairs of each proposal or draft, and retries of each request [default: 2]
    #[arg(long, value_name = "N")]
    max_retries: Option<u32>,
    /// Seconds to wait for a service that is down or busy [default: 600 in a batch or after a first reply]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(..=86_400))]
    #[serde(skip)]
    max_outage: Option<u32>,
    /// Proposers at once in each iteration, each with its own move [default: 1]
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    /// Steer the model; on resume it replaces the last hint, and "" removes it
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    hint: Option<String>,
    /// Neither read nor add to what earlier runs learnt
    #[arg(long)]
    #[serde(skip_serializing_if = "is_off")]
    no_memory: bool,
    /// Show the model lessons from your other projects too, which quote their descriptions and ideas
    #[arg(long, conflicts_with = "no_memory")]
    #[serde(skip)]
    all_lessons: bool,
    /// Who proposes kernels [default: inferred from --model-command, --model and the keys present]
    #[arg(long, value_enum)]
    provider: Option<ProviderKind>,
    /// The model's name [default: gpt-6.1-terra, claude-sonnet-5-6 for anthropic, or an agent's own]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// How long the model thinks [default: medium]
    #[arg(long, value_enum, value_name = "EFFORT")]
    reasoning_effort: Option<Effort>,
    /// The longest reply, reasoning included [default: the server's, or 64000 for anthropic]
    #[arg(long, value_name = "N")]
    max_output_tokens: Option<u32>,
    /// The API's address [default: OPENAI_BASE_URL or ANTHROPIC_BASE_URL, else the provider's own]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// A shell command that reads a prompt on stdin and prints the reply
    #[arg(long, value_name = "CMD")]
    model_command: Option<String>,
    /// Exit 1 unless the speedup over the baseline, or else the initial kernel, is at least this
    #[arg(long, value_name = "X", value_parser = finite)]
    require_speedup: Option<f64>,
    /// Let a model's code run on the emulator where it cannot be confined
    #[arg(long)]
    #[serde(skip)]
    allow_unconfined: bool,
    /// Stop once the workload is drafted, to review it
    #[arg(long)]
    #[serde(skip)]
    draft_only: bool,
    /// Add a cited brief from NVIDIA's sites, by the provider's web search
    #[arg(long, overrides_with = "no_nvidia_research")]
    #[serde(skip_serializing_if = "is_off")]
    nvidia_research: bool,
    #[arg(long, hide = true)]
    #[serde(skip)]
    no_nvidia_research: bool,

    #[command(flatten)]
    #[serde(flatten)]
    tune: TuneFlags,
    #[command(flatten)]
    #[serde(flatten)]
    limits: LimitFlags,
}

#[derive(Debug, Clone, Default, clap::Args, Serialize)]
#[command(next_help_heading = "When to stop asking (0 removes a limit)")]
pub(super) struct LimitFlags {
    /// Model calls of one run in all, with drafts, repairs and questions
    #[arg(long, value_name = "N")]
    max_calls: Option<u32>,
    /// Minutes since this command started
    #[arg(long, value_name = "N", value_parser = finite)]
    max_minutes: Option<f64>,
    /// Input and output tokens of the whole run, or batch
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Dollars for the whole run, or batch; it needs --price
    #[arg(long, value_name = "DOLLARS", value_parser = finite)]
    max_cost: Option<f64>,
    /// Dollars for a million tokens: input, output, and optionally cache reads and writes
    #[arg(long, value_name = "IN,OUT[,READ[,WRITE]]")]
    price: Option<Price>,
    /// The best kernel's speedup over the baseline, or else the first correct kernel
    #[arg(long, value_name = "X", value_parser = finite)]
    target_speedup: Option<f64>,
    /// Every performance case is at this percent of its ceiling [default: 97]
    #[arg(long, value_name = "P", value_parser = finite)]
    ceiling_percent: Option<f64>,
}

#[derive(Debug, Clone, Default, clap::Args, Serialize)]
#[command(next_help_heading = "Tuning and reporting")]
pub(super) struct TuneFlags {
    /// Seconds to search each kernel's `tune` space; 0 keeps its defaults [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = finite)]
    tune_seconds: Option<f64>,
    /// This kernel's part of your pipeline's time, from 0 to 1, for a projected overall speedup
    #[arg(long, value_name = "F", value_parser = finite)]
    share: Option<f64>,
}

impl BenchFlags {
    /// These flags and `others` as settings.
    pub(super) fn overrides(&self, others: &impl Serialize) -> Result<Overrides> {
        let objects = [serde_json::to_value(self)?, serde_json::to_value(others)?];
        let fields = objects.iter().filter_map(|flags| flags.as_object()).flat_map(Clone::clone);
        Ok(serde_json::from_value(fields.collect())?)
    }

    /// As another command would be given them.
    pub(super) fn words(&self) -> Result<Vec<String>> {
        let mut flags = serde_json::to_value(self)?;
        flags["precision"] =
            self.precision.and_then(|it| Some(it.to_possible_value()?.get_name().to_owned())).into();
        let mut words = Vec::new();
        for (name, given) in flags.as_object().into_iter().flatten() {
            for value in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
                let flag = format!("--{}", name.replace('_', "-"));
                match value {
                    Value::Null => {}
                    Value::Bool(_) => words.push(flag),
                    Value::String(text) => words.extend([flag, text.clone()]),
                    number => words.extend([flag, number.to_string()]),
                }
            }
        }
        Ok(words)
    }

    pub(super) fn options(&self) -> RunOptions {
        RunOptions { seed: self.seed, ..RunOptions::default() }
    }
}

impl SearchFlags {
    pub(super) fn with(&self, bench: &BenchFlags) -> Result<(Overrides, RunOptions)> {
        let Self { allow_unconfined, draft_only, all_lessons, .. } = *self;
        let mut given = bench.overrides(self)?;
        given.nvidia_research = if self.no_nvidia_research { Some(false) } else { given.nvidia_research };
        let max_outage = self.max_outage.map(|seconds| Duration::from_secs(seconds.into()));
        Ok((given, RunOptions { allow_unconfined, draft_only, all_lessons, max_outage, ..bench.options() }))
    }
}

fn is_off(flag: &bool) -> bool {
    !flag
}

pub(super) fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or("expected a number")
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn flags_are_passed_on_as_they_were_given() {
        let line = "--device 0,1 --precision tf32-conv --timeout 2.5 --worker-command 'ssh a kopt worker' \
                    --worker-command b --python py --offline";
        for words in [line, "--device cpu", ""].map(|line| shlex::split(line).unwrap()) {
            let command = BenchFlags::augment_args(Command::new("kopt").no_binary_name(true));
            let flags = BenchFlags::from_arg_matches(&command.try_get_matches_from(&words).unwrap()).unwrap();
            assert_eq!(flags.words().unwrap(), words);
        }
    }
}
