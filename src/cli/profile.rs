//! `kopt profile`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use kopt_harness::lang::torch::default_python;
use kopt_harness::spec::{MAX_SOURCE_BYTES, Precision};

use super::{Context, Exit, require_unused};
use crate::advice::words;
use crate::batch::Profile;
use crate::engine::Reporter;
use crate::settings::Device;
use crate::support::plain::one_line;
use crate::support::{Failure, bad_input, read_text};

/// Besides those that became workloads.
const MORE_ROWS: usize = 5;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A Python file with `Model` and `get_inputs`
    model: PathBuf,
    /// A new or empty folder for the workloads [default: the file's name, ending in -workloads]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many of the costliest parts become workloads
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u8).range(1..100))]
    top: u8,
    /// A GPU's number, or `cpu`
    #[arg(long, value_name = "N|cpu", default_value = "0")]
    device: Device,
    /// The least exact arithmetic to accept; any but `full` turns TF32 on for matrix products too
    #[arg(long, value_enum, default_value = "full")]
    precision: Precision,
    /// The interpreter that has PyTorch [default: python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
    /// Print profile.json and nothing else
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let (console, python) = (&context.console, args.python.clone().unwrap_or_else(default_python));
    let default = || format!("{}-workloads", args.model.file_stem().unwrap_or_default().display()).into();
    let out = args.out.clone().unwrap_or_else(default);
    let (source, profile) = measure(args, &python, &out, context).map_err(bad_input)?;
    profile.write(&out, &source)?;
    profile.warnings.iter().for_each(|warning| console.warn(warning));
    if profile.device == "CPU" {
        console.warn("these times are the CPU's, and a GPU may rank the parts differently");
    }
    if args.json {
        console.json(&profile);
    } else {
        let rows = profile.parts.iter().take(usize::from(args.top) + MORE_ROWS).map(|part| {
            let shape: Vec<String> = part.shape.iter().map(u64::to_string).collect();
            let (share, operations) =
                (format!("{:.1}%", 100.0 * part.share), one_line(&part.operations.join(" "), 50));
            vec![
                share,
                words::time(part.ms),
                part.count.to_string(),
                operations,
                shape.join("×"),
                part.workload.clone().unwrap_or_default(),
            ]
        });
        console.table(&["Share", "Time", "Calls", "Operations", "Output", "Workload"], rows.collect());
        console.result(&format!(
            "\nIts operations take {} on {}",
            words::time(profile.total_ms),
            profile.device
        ));
    }
    let next = shlex::try_join(["kopt", "batch", &out.display().to_string(), "--python", &python]);
    console.progress(&format!("Optimize them, and patch the model, with: {}", next.unwrap_or_default()));
    Ok(Exit::Done)
}

fn measure(args: &Args, python: &str, out: &Path, context: &Context) -> Result<(String, Profile)> {
    require_unused(out)?;
    let source = read_text(&args.model, MAX_SOURCE_BYTES as u64)?;
    let gpu = if let Device::Gpu(ordinal) = args.device { Some(ordinal) } else { None };
    context.console.step("tracing and timing the model");
    let profile = Profile::measure(&source, python, gpu, args.top.into(), args.precision, &context.cancel);
    Ok((source, profile.with_context(|| args.model.display().to_string())?))
}
