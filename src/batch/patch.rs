//! Puts a batch's winners into the model that they came from, and keeps the ledger.

use std::path::Path;

use anyhow::{Result, anyhow};
use kopt_harness::cancel::Cancel;
use kopt_harness::spec::MAX_SOURCE_BYTES;
use kopt_harness::torch::Bridge;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Profile;
use super::profile::{LIMIT, MODEL};
use crate::export::{Export, Target};
use crate::input::read_text;
use crate::run::{Run, write_atomically};

const KEPT: &str = "kept";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ModelLedger {
    pub device: String,
    #[serde(default)]
    pub kernels: Vec<Entry>,
    /// Over eager PyTorch, by Amdahl's law, from the kernels that were kept.
    #[serde(default)]
    pub projected_speedup: f64,
    pub eager_ms: f64,
    pub compiled_ms: Option<f64>,
    pub patched_ms: f64,
    /// The greatest error of an output element, over the root mean square of its tensor.
    pub error: f64,
    pub allowed_error: f64,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing)]
    verdicts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub workload: String,
    pub share: f64,
    /// Over eager PyTorch, alone.
    pub speedup: Option<f64>,
    pub verdict: String,
}

/// `folder` holds the profile, `runs` gives a workload's run, and `out` gets `patched.py` and `ledger.json`.
pub(crate) fn patch(
    profile: &Profile,
    folder: &Path,
    runs: &dyn Fn(&str) -> Option<Run>,
    out: &Path,
    (python, gpu): (&str, u32),
    cancel: &Cancel,
) -> Result<ModelLedger> {
    let _ = std::fs::remove_dir_all(out);
    std::fs::create_dir_all(out)?;
    let (mut kernels, mut patches) = (Vec::new(), Vec::new());
    for (number, (part, workload)) in
        profile.parts.iter().filter_map(|part| Some((part, part.workload.clone()?))).enumerate()
    {
        let run = runs(&workload);
        let speedup =
            run.as_ref().and_then(|run| Some(run.state().conclusion()?.reference.as_ref()?.lead.speedup));
        let verdict = match run.zip(speedup) {
            None => "no kernel",
            Some((_, ..=1.0)) => "slower than PyTorch",
            Some((run, _)) => {
                let name = format!("part{}", number + 1);
                Export::of(&run, Target::Torch, &name, None)?.write(&out.join(&name))?;
                patches.push(json!({"key": part.key, "name": name}));
                ""
            }
        };
        kernels.push(Entry { workload, share: part.share, speedup, verdict: verdict.into() });
    }

    let source = read_text(&folder.join(MODEL), MAX_SOURCE_BYTES as u64)?;
    let request = json!({
        "command": "patch",
        "source": source,
        "patches": patches,
        "folder": std::path::absolute(out)?.display().to_string(),
        "gpu": gpu,
        "precision": profile.precision,
    });
    let answer = Bridge::start(python)?.ask(&request, LIMIT, cancel)?;
    let mut ledger: ModelLedger =
        serde_json::from_value(answer.map_err(|reason| anyhow!("cannot patch the model: {reason}"))?)?;
    let tried = kernels.iter_mut().filter(|entry| entry.verdict.is_empty());
    tried.zip(ledger.verdicts.drain(..)).for_each(|(entry, verdict)| entry.verdict = verdict);
    let kept = kernels.iter().filter(|entry| entry.verdict == KEPT);
    let saved: f64 = kept.filter_map(|entry| Some(entry.share * (1.0 - 1.0 / entry.speedup?))).sum();
    (ledger.projected_speedup, ledger.kernels) = (1.0 / (1.0 - saved), kernels);
    write_atomically(&out.join("ledger.json"), format!("{:#}\n", json!(ledger)).as_bytes())?;
    Ok(ledger)
}
