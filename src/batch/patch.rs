//! Makes a package of a batch's winners, has the profiled job try it, and keeps what made that job faster.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use kopt_harness::lang::torch::Bridge;
use kopt_harness::support::cancel::{self, CancellationToken};
use kopt_harness::support::temp_folder::TempFolder;
use serde::Deserialize;
use serde_json::{Map, json};

use super::list::stem;
use super::profile::LIMIT;
use super::{Job, Part, Profile};
use crate::export::Export;
use crate::export::model::{Measured, PartKernel, package_name};
use crate::journal::Run;
use crate::report::model_ledger::Entry;
use crate::report::{ModelLedger, page};
use crate::support::refuse_links;

const OLD_PROFILE: &str = "an earlier kopt made this profile, and its parts are not those of torch.compile's graphs\n\
    help: run `kopt profile` again";

/// The ledger's entry for dropping attention's needless masks, which is tried as a kernel is.
const MASKS: &str = "attention-mask";

#[derive(Deserialize)]
struct Answer {
    #[serde(flatten)]
    ledger: ModelLedger,
    /// Each kernel's verdict and times, by its name.
    tried: HashMap<String, Entry>,
}

/// `folder` holds the profile, `runs` gives a workload's run, and `out` gets the package, the ledger and its page.
pub(crate) fn patch(
    profile: &Profile,
    folder: &Path,
    runs: &dyn Fn(&str) -> Option<Run>,
    out: &Path,
    (python, gpu, offline): (&str, u32, bool),
    cancel: &CancellationToken,
) -> Result<ModelLedger> {
    refuse_links(out.parent().unwrap_or(out), &out.file_name().unwrap_or_default().to_string_lossy())?;
    let mut warnings = Vec::from_iter(profile.is_format_1().then(|| OLD_PROFILE.to_owned()));
    // What that kopt patched still works, and this one could put no kernel in its place.
    if let Some(mut ledger) =
        ModelLedger::read(out).ok().filter(|old| profile.is_format_1() && old.package.is_empty())
    {
        ledger.warnings.extend(warnings);
        return Ok(ledger);
    }
    let (mut entries, mut kernels, mut shares) = (Vec::new(), Vec::new(), Map::new());
    for part in &profile.parts {
        let Some(workload) = part.workload.clone() else { continue };
        let run = runs(&workload);
        let found = run.as_ref().and_then(|run| run.state().conclusion());
        let speedup = found.and_then(|found| Some(found.reference.as_ref()?.lead.speedup));
        let lead = found.and_then(|found| Some(found.vendor.as_ref()?.lead.speedup)).or(speedup);
        let mut entry = Entry {
            workload,
            modules: part.modules.clone(),
            share: part.share,
            speedup,
            lead,
            ..Entry::default()
        };
        match run.as_ref().zip(lead) {
            None => entry.verdict = "no kernel".into(),
            Some((_, ..=1.0)) if !found.is_some_and(|found| is_slower_in_job(part, found.best.score)) => {
                entry.verdict = "slower than PyTorch".into();
            }
            Some(_) if profile.is_format_1() => entry.verdict = "not in the model".into(),
            Some((run, _)) => match PartKernel::of(run, &entry.workload, &part.key, python, offline) {
                Ok(kernel) => {
                    shares.insert(kernel.name.clone(), part.share.into());
                    entry.name = Some(kernel.name.clone());
                    kernels.push(kernel);
                }
                Err(error) => {
                    cancel::check(cancel)?;
                    warnings.push(format!("{} cannot be exported: {error:#}", entry.workload));
                    entry.verdict = "no kernel".into();
                }
            },
        }
        entries.push(entry);
    }

    // Python writes where it likes in the folder that it is given, so that one holds nothing of the user's.
    let (scratch, package) = (TempFolder::private()?, package_name(&stem(folder)));
    Export::of_model(&package, &kernels, &Measured::default())?.write(scratch.path())?;
    let request = json!({
        "command": "patch",
        "job": profile.job.request(folder)?,
        "folder": std::path::absolute(scratch.path())?.display().to_string(),
        "package": package,
        "shares": shares,
        "graphs_ms": matches!(profile.job, Job::File { .. }).then_some(profile.total_ms),
        "has_needless_mask": profile.has_needless_mask,
        "gpu": gpu,
        "precision": profile.precision,
    });
    let answer = Bridge::start(python)?.ask(&request, LIMIT + profile.job.running_time(), cancel)?;
    let Answer { mut ledger, mut tried } =
        serde_json::from_value(answer.map_err(|reason| anyhow!("cannot patch the model: {reason}"))?)?;
    for entry in &mut entries {
        if let Some(found) = entry.name.as_ref().and_then(|name| tried.remove(name)) {
            (entry.verdict, entry.before_ms, entry.after_ms) =
                (found.verdict, found.before_ms, found.after_ms);
        }
    }
    if let Some(found) = tried.remove(MASKS) {
        let share = found.before_ms.zip(ledger.before.busy_ms).map_or(0.0, |(part, whole)| part / whole);
        entries.push(Entry { workload: MASKS.into(), share, ..found });
    }
    kernels.retain(|kernel| {
        entries.iter().any(|entry| entry.is_kept() && entry.name.as_ref() == Some(&kernel.name))
    });
    ledger.warnings.splice(..0, warnings);
    (ledger.package, ledger.kernels) = (package, entries);
    ledger.projected_speedup = projected(&ledger);
    write(ledger, &kernels, out)
}

/// Whether the job's own code for the part clearly takes longer than a kernel's time for each call. It can
/// be far slower there than alone, where the compiler is given contiguous tensors.
fn is_slower_in_job(part: &Part, kernel_ms: f64) -> bool {
    kernel_ms * (part.count as f64) < 0.9 * part.ms
}

fn projected(ledger: &ModelLedger) -> f64 {
    let kept = ledger.kernels.iter().filter(|entry| entry.is_kept());
    let saved: f64 = kept.filter_map(|entry| Some(entry.before_ms? * (1.0 - 1.0 / entry.lead?))).sum();
    ledger.eager_ms / (ledger.compiled_ms.unwrap_or(ledger.eager_ms) - saved)
}

fn write(mut ledger: ModelLedger, kernels: &[PartKernel], out: &Path) -> Result<ModelLedger> {
    let ModelLedger { needs_cuda_graphs, trains, .. } = ledger;
    let drops_masks = ledger.kernels.iter().any(|entry| entry.workload == MASKS && entry.is_kept());
    let measured = Measured { mode: ledger.mode.as_deref(), needs_cuda_graphs, trains, drops_masks };
    let mut made = Export::of_model(&ledger.package, kernels, &measured)?;
    made.files.push((ModelLedger::NAME.into(), format!("{:#}\n", json!(ledger)).into_bytes()));
    made.files.push((page::NAME.into(), page::model::render(&ledger)?.into_bytes()));
    ledger.warnings.extend(made.write(out)?);
    Ok(ledger)
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_kernel_is_set_against_each_call_of_its_part_in_the_job() {
        let mut profile = Profile::read(Path::new("tests/fixtures/profile-format-1")).unwrap().unwrap();
        let part = &mut profile.parts[0];
        (part.count, part.ms) = (16, 1.6);
        assert_eq!([0.02, 0.095, 0.2].map(|ms| is_slower_in_job(part, ms)), [true, false, false]);
    }

    #[test]
    fn the_patched_folder_keeps_the_users_files_and_is_no_link() {
        let (home, profiled) = (tempfile::tempdir().unwrap(), Path::new("tests/fixtures/profile-format-1"));
        let (out, python) = (home.path().join("patched"), home.path().join("python"));
        // A scripted interpreter, which empties the folder that it is given.
        let script = r#"#!/bin/sh
            cd "$(head -n 1 | sed 's/.*"folder":"\([^"]*\)".*/\1/')" || exit
            rm -f ./*.py
            echo '{"done":{"eager_ms":2,"compiled_ms":1,"patched_ms":1,"mode":"reduce-overhead","tried":{}}}'"#;
        fs::write(&python, script).unwrap();
        fs::set_permissions(&python, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        let (profile, how) = (Profile::read(profiled).unwrap().unwrap(), (python.to_str().unwrap(), 0, true));
        let patch =
            |out: &Path| patch(&profile, profiled, &|_| None, out, how, &CancellationToken::default());

        assert_eq!(patch(&out).unwrap().warnings, [OLD_PROFILE]);
        let (ledger, made) =
            (ModelLedger::read(&out).unwrap(), fs::read_to_string(out.join("patched.py")).unwrap());
        assert_eq!((ledger.projected_speedup, &*ledger.kernels[0].verdict), (2.0, "no kernel"));
        let contents = crate::support::read_json(&out.join(&ledger.package).join("patch.json")).unwrap();
        assert_eq!((&contents["mode"], &contents["kernels"]), (&json!("reduce-overhead"), &json!({})));
        assert!(fs::read_to_string(out.join(page::NAME)).unwrap().contains("No gain over torch.compile"));

        ["mine.py", "patched.py"].iter().for_each(|name| fs::write(out.join(name), "mine").unwrap());
        assert!(patch(&out).unwrap().warnings[1].contains("patched.py has your changes"));
        let read = ["mine.py", "kept/1-patched.py", "patched.py"]
            .map(|name| fs::read_to_string(out.join(name)).unwrap());
        assert_eq!(read, ["mine", "mine", &made]);

        let earlier = r#"{"device":"CPU","eager_ms":3,"compiled_ms":null,"patched_ms":1,"error":0,"allowed_error":1,"warnings":[]}"#;
        [(ModelLedger::NAME, earlier), ("patched.py", "earlier")]
            .iter()
            .for_each(|(name, text)| fs::write(out.join(name), text).unwrap());
        assert_eq!(patch(&out).unwrap().eager_ms, 3.0);
        assert_eq!(fs::read_to_string(out.join("patched.py")).unwrap(), "earlier");

        std::os::unix::fs::symlink(&out, home.path().join("link")).unwrap();
        assert!(patch(&home.path().join("link")).unwrap_err().to_string().contains("is a link"));
    }
}
