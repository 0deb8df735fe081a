//! `profile.json`: where a model's time goes, and the workloads made of the parts with the most to win.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
use kopt_harness::lang::torch::Bridge;
use kopt_harness::spec::Precision;
use kopt_harness::support::cancel::CancellationToken;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::job::{Job, MODEL};
use super::sharing::Memory;
use crate::support::{create_folder, from_json, read_json, write_atomically};

const FORMAT: u64 = 2;
const NAME: &str = "profile.json";
/// Python gives its reasons as text, and one with any of these names its own fix.
const FIXES: [&str; 3] = ["\nhelp: ", "; did you mean ", "; expected one of: "];
/// A large model takes minutes to compile.
pub(super) const LIMIT: Duration = Duration::from_secs(3600);

/// Times are under `torch.compile`, or in format 1 in eager PyTorch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Profile {
    #[serde(default)]
    format: u64,
    #[serde(default, skip_serializing_if = "Job::is_default")]
    pub job: Job,
    pub device: String,
    /// PyTorch's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torch: Option<String>,
    #[serde(default)]
    pub precision: Precision,
    /// The sum of its graphs' kernels.
    pub total_ms: f64,
    /// The whole job by the clock, once it is warm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_ms: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eager_ms: Option<f64>,
    /// That part of `job_ms` in which the card is idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_ms: Option<f64>,
    /// Of the job, with every workload at its floor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub best_speedup: Option<f64>,
    /// Whether attention is given a mask that is always causal or hides nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_needless_mask: bool,
    /// Why better kernels would help little.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub graphs: Vec<Graph>,
    /// The one with the most to win first.
    pub parts: Vec<Part>,
    /// Where what was profiled differs from the job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Pass {
    Inference,
    Forward,
    Backward,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Graph {
    pub pass: Pass,
    pub calls: u64,
    pub ms: f64,
}

/// What one kernel file could compute, with all of its repeats.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    /// Its folder, if it was made a workload.
    pub workload: Option<String>,
    /// Finds it in the model's graphs again.
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// By their paths in the model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pass: Option<Pass>,
    pub operations: Vec<String>,
    /// Of its first result, where it takes longest.
    pub shape: Vec<u64>,
    /// For each case, each argument's shape or value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sizes: Vec<Value>,
    pub count: usize,
    pub ms: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor_ms: Option<f64>,
    /// Of `total_ms`.
    pub share: f64,
    /// Whether its workload has one to start from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_kernel: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) memory: Option<Memory>,
    /// Its workload's, by their paths.
    #[serde(default, skip_serializing)]
    files: IndexMap<String, String>,
}

pub(crate) struct ProfileRequest<'a> {
    pub job: Job,
    /// Of the model's file, if the job is one.
    pub source: &'a str,
    pub python: &'a str,
    /// With none, or none that PyTorch can use, a file's times are the CPU's.
    pub gpu: Option<u32>,
    pub top: Option<u8>,
    pub precision: Precision,
}

impl Profile {
    pub(crate) fn measure(request: ProfileRequest, cancel: &CancellationToken) -> Result<Self> {
        let ProfileRequest { job, source, python, gpu, top, precision } = request;
        let asked = job.with_source(source);
        let asked =
            json!({"command": "profile", "job": asked, "gpu": gpu, "top": top, "precision": precision});
        let answer = Bridge::start(python)?.ask(&asked, LIMIT + job.running_time(), cancel)?;
        let answer = answer.map_err(|reason| {
            let mut message = reason.to_string();
            if !FIXES.iter().any(|fix| message.contains(fix)) {
                message += "\nhelp: docs/models.md says what can be profiled";
            }
            anyhow!(message)
        })?;
        let busy_ms = answer["busy_ms"].as_f64();
        let mut profile = Self { format: FORMAT, job, precision, ..serde_json::from_value(answer)? };
        ensure!(
            profile.parts.iter().any(|part| !part.files.is_empty()),
            "no part of it can be made a workload{}\nhelp: docs/models.md says what a part may hold",
            profile.warnings.iter().fold(String::new(), |text, warning| text + "\n" + warning)
        );
        for (part, rank) in profile.parts.iter_mut().filter(|part| !part.files.is_empty()).zip(1..) {
            let name = part.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            part.workload = Some(format!("{rank:02}-{name:.60}"));
        }
        profile.host_ms = profile.job_ms.zip(busy_ms).map(|(job, busy)| (job - busy).max(0.0));
        (profile.best_speedup, profile.findings) = (Some(profile.speedup_at_floor()), profile.limits());
        Ok(profile)
    }

    pub(crate) fn write(&self, folder: &Path, source: &str) -> Result<()> {
        for part in &self.parts {
            for (name, (path, text)) in part.workload.iter().cycle().zip(&part.files) {
                let file = folder.join(name).join(path);
                create_folder(file.parent().unwrap_or(folder))?;
                write_atomically(&file, text.as_bytes())?;
            }
        }
        if matches!(self.job, Job::File { .. }) {
            write_atomically(&folder.join(MODEL), source.as_bytes())?;
        }
        write_atomically(&folder.join(NAME), format!("{:#}\n", json!(self)).as_bytes())
    }

    /// Its keys are then those of `torch.export`'s chains.
    pub(crate) fn is_format_1(&self) -> bool {
        self.format <= 1
    }

    /// `None` if `kopt profile` did not write this folder.
    pub(crate) fn read(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(NAME);
        if !file.is_file() {
            return Ok(None);
        }
        let json = read_json(&file)?;
        let is_newer = json["format"].as_u64().is_some_and(|format| format > FORMAT);
        ensure!(!is_newer, "{}: it has a newer format than {FORMAT}\nhelp: upgrade kopt", file.display());
        from_json(&json, &file, "").map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let folder = Path::new("tests/fixtures/profile-format-1");
        let mut stored = read_json(&folder.join(NAME)).unwrap();
        assert_eq!(json!(Profile::read(folder).unwrap()), stored);
        stored["warnings"] = json!(["scripted"]);
        assert_eq!(json!(Profile::deserialize(&stored).unwrap()), stored);
    }

    #[test]
    fn format_2_opens_whole() {
        let folder = Path::new("tests/fixtures/profile-format-2");
        let mut stored = read_json(&folder.join(NAME)).unwrap();
        let profile = Profile::read(folder).unwrap().unwrap();
        assert_eq!((json!(profile), &profile.job), (stored.clone(), &Job::File { train: true }));
        assert!(profile.job.request(folder).unwrap()["source"].as_str().unwrap().contains("class Model"));

        let scripted = json!({"command": ["python", "train.py"], "folder": "/project", "seconds": 30});
        (stored["job"], stored["host_ms"], stored["findings"]) =
            (scripted.clone(), json!(1.5), json!(["scripted"]));
        stored["has_needless_mask"] = json!(true);
        let part = &mut stored["parts"][0];
        (part["has_kernel"], part["memory"]) = (json!(true), json!({"kopt": 2, "pytorch": 1}));
        let profile = Profile::deserialize(&stored).unwrap();
        assert_eq!((json!(profile), profile.job.request(folder).unwrap()), (stored, scripted));
    }
}
