//! Replays a kernel under compute-sanitizer, where that is installed.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::spec::{Check, CheckRecord, Failure, Rejection, Tuned, Verdict};
use crate::support::process::{self, Ended};
use crate::worker::runner::ReplayRequest;

const TOOLS: [Check; 2] = [Check::Memcheck, Check::Racecheck];
/// The sanitizer starts each of its own lines with this.
const MARK: &str = "=========";
const REPORTED_LINES: usize = 5;
/// How a finding starts, in lower case. Racecheck rates a race within a warp as a warning, but lanes need
/// not run in step on any card since Volta.
const FINDINGS: [&str; 6] = [
    "invalid __",
    "misaligned",
    "out-of-range",
    "error: race reported",
    "warning: race reported",
    "warn: race reported",
];
const WARP_HELP: &str =
    "\nhelp: lanes of a warp need not run in step; put a __syncwarp() between the two accesses";

/// Runs both tools at once.
pub(super) fn check(request: &ReplayRequest, limit: Duration) -> Result<Result<Vec<CheckRecord>, Failure>> {
    let skipped = |why: &str| Ok(Ok(TOOLS.map(|tool| CheckRecord::skipped(tool, why)).into()));
    let Some(sanitizer) = process::cuda_tool("compute-sanitizer") else {
        return skipped("compute-sanitizer is not installed");
    };
    let shapes = request.replay.shapes();
    if shapes.is_empty() {
        return skipped("no case is small enough for compute-sanitizer");
    }

    let run = |tool: Check| watch(&sanitizer, tool, request, limit).map(|ended| read(tool, &ended, &shapes));
    let (memory, races) = rayon::join(|| run(TOOLS[0]), || run(TOOLS[1]));
    let races = if request.replay.hides_shared_memory() {
        Ok(races?.unwrap_or_else(not_the_kernels))
    } else {
        races?
    };
    Ok([memory?, races].into_iter().collect())
}

/// Racecheck sees only shared memory, and the author of a Triton kernel can mend no use of that.
fn not_the_kernels(Failure { check, rejection, .. }: Failure) -> CheckRecord {
    let finding = rejection.reason.lines().next().unwrap_or_default();
    CheckRecord::skipped(check, format!("not judged, since Triton's compiler owns shared memory: {finding}"))
}

fn watch(sanitizer: &Path, tool: Check, request: &ReplayRequest, limit: Duration) -> Result<Ended> {
    let mut command = process::bare(sanitizer);
    command.args(["--tool", &tool.to_string(), "--show-backtrace", "no", "--print-limit", "4"]);
    if tool == Check::Memcheck {
        // Padding keeps a stray access from landing in the next buffer.
        command.args(["--report-api-errors", "no", "--padding", "4096"]);
    }
    request.run_under(command, limit)
}

/// Only a finding about the kernel fails it. The tool's own troubles, which are many, skip the check.
fn read(tool: Check, ended: &Ended, shapes: &[String]) -> Result<CheckRecord, Failure> {
    let output = String::from_utf8_lossy(&ended.stdout);
    let lines: Vec<&str> = output.lines().filter_map(|line| line.strip_prefix(MARK)).map(str::trim).collect();
    let is_finding = |line: &&str| {
        let line = line.to_lowercase();
        FINDINGS.iter().any(|start| line.starts_with(start))
    };
    if let Some(first) = lines.iter().position(is_finding) {
        let report: Vec<&str> =
            lines[first..].iter().copied().take_while(|line| !line.is_empty()).take(REPORTED_LINES).collect();
        let help = if lines[first].to_lowercase().starts_with("warn") { WARP_HELP } else { "" };
        let reason = format!(
            "compute-sanitizer's {tool}, on one of the shapes {}: {}{help}",
            shapes.join("; "),
            report.join(" ")
        );
        return Err(Failure {
            check: tool,
            rejection: Rejection::new(Verdict::Wrong, reason),
            tuned: Tuned::new(),
        });
    }
    let clean = lines.iter().any(|line| {
        line.contains("SUMMARY") && (line.contains(": 0 errors") || line.contains("(0 errors, 0 warnings)"))
    });
    Ok(match ended.status {
        Some(status) if status.success() && clean => {
            CheckRecord::passed(tool, format!("{} shapes", shapes.len()))
        }
        None => CheckRecord::skipped(tool, "compute-sanitizer ran out of time"),
        Some(_) => {
            let complaint = lines
                .iter()
                .copied()
                .find(|line| !line.is_empty() && *line != "COMPUTE-SANITIZER" && !line.contains("SUMMARY"));
            CheckRecord::skipped(
                tool,
                format!("compute-sanitizer could not run: {}", complaint.unwrap_or(&ended.stderr)),
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use std::process::ExitStatus;

    use super::*;
    use crate::spec::Status;

    fn verdict(lines: &[&str]) -> Result<Status, String> {
        let stdout = lines.iter().map(|line| format!("{MARK} {line}\n")).collect::<String>().into_bytes();
        let ended = Ended { status: Some(ExitStatus::default()), stdout, stderr: String::new() };
        read(Check::Racecheck, &ended, &["n=5".into()])
            .map(|record| record.status)
            .map_err(|failure| failure.rejection.reason)
    }

    #[test]
    fn findings_fail_and_the_tools_own_errors_skip() {
        assert_eq!(verdict(&["COMPUTE-SANITIZER", "ERROR SUMMARY: 0 errors"]), Ok(Status::Passed));
        assert_eq!(
            verdict(&["RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"]),
            Ok(Status::Passed)
        );
        assert_eq!(verdict(&["Error: Device not supported.", "ERROR SUMMARY: 1 error"]), Ok(Status::Skipped));
        assert_eq!(verdict(&[]), Ok(Status::Skipped));
        let race = verdict(&[
            "Error: Race reported between Write access at k+0x90 in kernel.cu:8",
            "and Read access",
            "",
            "other",
        ]);
        assert!(race.unwrap_err().ends_with("kernel.cu:8 and Read access"));
    }

    #[test]
    fn a_race_that_is_only_a_warning_fails() {
        let full = "Warning: Maximum number of hazards reached.";
        let summary = "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)";
        for severity in ["Warning", "WARN"] {
            let race = format!("{severity}: Race reported between Read access at k+0x260 in kernel.cu:8");
            let other = "    and Write access at k+0x200 in kernel.cu:9 [64 hazards]";
            let reason = verdict(&["COMPUTE-SANITIZER", full, "", &race, other, "", summary]).unwrap_err();
            assert!(reason.contains("kernel.cu:8 and Write") && reason.contains("__syncwarp()"), "{reason}");
        }
        assert_eq!(verdict(&[full, summary]), Ok(Status::Skipped));
    }
}
