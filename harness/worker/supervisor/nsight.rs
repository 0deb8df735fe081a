//! Replays a kernel under Nsight Compute.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::measure::Report;
use crate::support::process::{self, Ended};
use crate::worker::protocol::NoCounters;
use crate::worker::runner::ReplayRequest;

const SECTIONS: [&str; 8] = [
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "SchedulerStats",
    "WarpStateStats",
    "SourceCounters",
];
/// Locking the clocks would change the card for everyone who uses it.
const OPTIONS: [&str; 9] =
    ["--clock-control", "none", "--cache-control", "all", "--page", "raw", "--print-units", "base", "--csv"];
/// In ncu's words for what would stop it on any kernel.
const LASTING: [&str; 2] = ["initialize", "not supported"];
const NO_PERMISSION: &str = "the driver refuses this user the GPU's counters; an administrator can allow them, as \
                             https://developer.nvidia.com/ERR_NVGPUCTRPERM says";

/// The profiler's table, as CSV.
pub(super) fn profile(request: &ReplayRequest, limit: Duration) -> Result<String, NoCounters> {
    let run = || {
        let ncu = process::cuda_tool("ncu").context("Nsight Compute's `ncu` is not installed")?;
        let mut command = process::bare(&ncu);
        command.args(OPTIONS).args(SECTIONS.iter().flat_map(|section| ["--section", section]));
        request.run_under(command, limit)
    };
    let ended = run().map_err(|error| NoCounters { reason: format!("{error:#}"), lasting: true })?;
    read(&ended)
}

fn read(ended: &Ended) -> Result<String, NoCounters> {
    let output = String::from_utf8_lossy(&ended.stdout);
    let error = output.lines().chain(ended.stderr.lines()).find_map(|line| line.strip_prefix("==ERROR=="));
    let (reason, lasting) = match (error, ended.status) {
        (Some(error), _) if error.contains("ERR_NVGPUCTRPERM") => (NO_PERMISSION.into(), true),
        (Some(error), _) => {
            (format!("ncu failed: {}", error.trim()), LASTING.iter().any(|sign| error.contains(sign)))
        }
        (None, None) => ("ncu ran out of time, which --timeout raises".into(), false),
        (None, Some(_)) => match Report::parse(&output) {
            Ok(report) => return Ok(report.csv()),
            Err(error) => (format!("ncu failed: {error:#}"), false),
        },
    };
    Err(NoCounters { reason, lasting })
}
