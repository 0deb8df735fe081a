//! Puts a batch's winners into the model that they came from, and keeps the ledger.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kopt_harness::lang::torch::Bridge;
use kopt_harness::spec::MAX_SOURCE_BYTES;
use kopt_harness::support::cancel::CancellationToken;
use kopt_harness::support::temp_folder::TempFolder;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Profile;
use super::job::MODEL;
use super::profile::LIMIT;
use crate::export::{Export, Request, Target};
use crate::journal::Run;
use crate::support::read_text;
use crate::support::refuse_links;

const KEPT: &str = "kept";
const WRITTEN_BY_PYTHON: [&str; 2] = ["patched.py", "constants.pt"];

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
    (python, gpu, offline): (&str, u32, bool),
    cancel: &CancellationToken,
) -> Result<ModelLedger> {
    refuse_links(out.parent().unwrap_or(out), &out.file_name().unwrap_or_default().to_string_lossy())?;
    // Python writes where it likes in the folder that it is given, so that one holds nothing of the user's.
    let (scratch, mut made) = (TempFolder::private()?, Export::default());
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
                let request = Request {
                    target: Target::Torch,
                    name: &name,
                    capability: None,
                    sm_count: None,
                    offline,
                    notice: &|_| {},
                };
                let files = Export::of(&run, &request)?.files.into_iter();
                made.files.extend(files.map(|(path, bytes)| (format!("{name}/{path}"), bytes)));
                patches.push(json!({"key": part.key, "name": name}));
                ""
            }
        };
        kernels.push(Entry { workload, share: part.share, speedup, verdict: verdict.into() });
    }

    made.write(scratch.path())?;
    let source = read_text(&folder.join(MODEL), MAX_SOURCE_BYTES as u64)?;
    let request = json!({
        "command": "patch",
        "source": source,
        "patches": patches,
        "folder": std::path::absolute(scratch.path())?.display().to_string(),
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
    for name in WRITTEN_BY_PYTHON {
        let bytes =
            std::fs::read(scratch.path().join(name)).with_context(|| format!("Python left no {name}"))?;
        made.files.push((name.into(), bytes));
    }
    made.files.push(("ledger.json".into(), format!("{:#}\n", json!(ledger)).into_bytes()));
    ledger.warnings.extend(made.write(out)?);
    Ok(ledger)
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_patched_folder_keeps_the_users_files_and_is_no_link() {
        let (home, profiled) = (tempfile::tempdir().unwrap(), Path::new("tests/fixtures/profile-format-1"));
        let (out, python) = (home.path().join("patched"), home.path().join("python"));
        // A scripted interpreter, which empties the folder that it is given and then writes its two files.
        let script = r#"#!/bin/sh
            cd "$(head -n 1 | sed 's/.*"folder":"\([^"]*\)".*/\1/')" || exit
            rm -f ./*.py; echo made > patched.py; echo made > constants.pt
            echo '{"done":{"device":"CPU","eager_ms":1,"patched_ms":1,"error":0,"allowed_error":1,"warnings":[]}}'"#;
        fs::write(&python, script).unwrap();
        fs::set_permissions(&python, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        let (profile, how) = (Profile::read(profiled).unwrap().unwrap(), (python.to_str().unwrap(), 0, true));
        let patch =
            |out: &Path| patch(&profile, profiled, &|_| None, out, how, &CancellationToken::default());

        assert!(patch(&out).unwrap().warnings.is_empty());
        ["mine.py", "patched.py"].iter().for_each(|name| fs::write(out.join(name), "mine").unwrap());
        assert!(patch(&out).unwrap().warnings[0].contains("patched.py has your changes"));
        let read = ["mine.py", "kept/1-patched.py", "patched.py"]
            .map(|name| fs::read_to_string(out.join(name)).unwrap());
        assert_eq!(read, ["mine", "mine", "made\n"]);

        std::os::unix::fs::symlink(&out, home.path().join("link")).unwrap();
        assert!(patch(&home.path().join("link")).unwrap_err().to_string().contains("is a link"));
    }
}
