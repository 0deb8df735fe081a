//! Keeps a run directory's derived files in step with its journal.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kopt_harness::spec::{MAX_SOURCE_BYTES, Problem};
use serde::Serialize;
use serde_json::json;

use super::heatmap::Heatmap;
use super::summary::path_in;
use super::{Status, Summary, edit, history, page, picture};
use crate::journal::Run;
use crate::settings::Settings;
use crate::support::owned::OwnedFiles;
use crate::support::{parse_json, read_text, write_atomically};
use crate::workload::Frozen;
use kopt_harness::check::Implementation;

/// A long run spends at most one part in this many on rewriting its files.
const RESTRAINT: u32 = 20;
/// A rewrite this quick is never put off.
const NEGLIGIBLE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Files {
    not_before: Option<Instant>,
}

impl Files {
    /// The next refresh is not put off.
    pub(crate) fn hurry(&mut self) {
        self.not_before = None;
    }

    /// While a run is under way. Returns what the user must be told of files that they changed.
    pub(crate) fn refresh(&mut self, run: &Run) -> Result<Vec<String>> {
        let start = Instant::now();
        if self.not_before.is_some_and(|due| start < due) {
            return Ok(Vec::new());
        }
        let out = &mut OwnedFiles::open(&run.dir)?;
        write_records(run, out)?;
        let mut summary = Summary::new(run, &Status::Running);
        write_page(run, out, &Status::Running, &mut summary);
        out.replace("summary.json", &pretty(&summary)?)?;
        self.not_before = Some(start + start.elapsed() * RESTRAINT).filter(|_| start.elapsed() > NEGLIGIBLE);
        Ok(out.notices().into())
    }

    /// When it stops, for whatever reason. The summary comes back even if it could not be written.
    pub(crate) fn finish(run: &Run, status: &Status) -> (Summary, Result<()>) {
        let mut summary = Summary::new(run, status);
        let written =
            OwnedFiles::open(&run.dir).and_then(|mut out| write_all(run, &mut out, status, &mut summary));
        (summary, written)
    }
}

fn write_all(run: &Run, out: &mut OwnedFiles, status: &Status, summary: &mut Summary) -> Result<()> {
    let records = write_records(run, out);
    if let Some(heatmap) = picture::of(run.state()) {
        let drawn = write_picture(out, "heatmap", Some(heatmap))
            .and_then(|()| write_picture(out, "parameters", picture::of_parameters(run.state())));
        match drawn {
            Ok(()) => summary.timing_plot_path = Some(path_in(run, "heatmap.png")),
            Err(error) => summary.plot_error = Some(format!("{error:#}")),
        }
    }
    write_page(run, out, status, summary);
    let written = out.replace("summary.json", &pretty(summary)?);
    summary.warnings.extend_from_slice(out.notices());
    records.and(written)
}

/// A search is worth more than its report, so a failure here is only a warning.
fn write_page(run: &Run, out: &mut OwnedFiles, status: &Status, summary: &mut Summary) {
    match page::write(run, out, Some(status)) {
        Ok(()) => summary.report_path = Some(path_in(run, page::NAME)),
        Err(error) => summary.warnings.push(format!("{} is not up to date: {error:#}", page::NAME)),
    }
}

/// Removes the picture of an earlier best kernel if there is none now.
fn write_picture(out: &mut OwnedFiles, name: &str, picture: Option<Heatmap>) -> Result<()> {
    let [svg, png] = ["svg", "png"].map(|kind| format!("{name}.{kind}"));
    let Some(picture) = picture else { return out.remove(&svg).and_then(|()| out.remove(&png)) };
    out.write(&svg, picture.svg()?.as_bytes())?;
    out.write(&png, &picture.png()?)
}

fn pretty(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(value)? + "\n").into())
}

fn write_records(run: &Run, out: &mut OwnedFiles) -> Result<()> {
    let state = run.state();
    write_calls(run)?;
    if let Some(machine) = state.machine() {
        out.write("device.json", &pretty(&machine.device)?)?;
    }
    let Some(frozen) = &state.frozen else { return Ok(()) };
    write_workload(run, frozen)?;
    if let Some(brief) = state.research() {
        out.write("research.md", run.blobs.text(brief)?.as_bytes())?;
    }
    let mut entries = Vec::new();
    for candidate in &state.candidates {
        out.write(&history::file_name(state, candidate), run.source(candidate)?.as_bytes())?;
        if let Some(report) = candidate.result.as_ref().and_then(|result| result.profile.as_ref()) {
            out.write(&format!("nsight-{}.csv", candidate.label()), run.blobs.text(report)?.as_bytes())?;
        }
        entries.push(history::entry(run, candidate)?);
    }
    out.write("history.json", &pretty(&entries)?)?;

    if let Some((best, evaluation)) = state.best().and_then(|best| Some((best, best.evaluation()?))) {
        if !edit::awaits_verdict(run) {
            out.replace(edit::BEST, history::standalone(run, best)?.as_bytes())?;
        }
        match best.result.as_ref().and_then(|result| result.sweep.as_ref()) {
            Some(sweep) => out.write("sweep.csv", run.blobs.text(sweep)?.as_bytes())?,
            None => out.remove("sweep.csv")?,
        }
        for case in &evaluation.cases {
            out.write(
                &format!("best-case-{}.json", case.case_index),
                &pretty(&history::request(case, edit::BEST))?,
            )?;
        }
    }
    let initial = if state.best().is_some() { "best.cu" } else { "initial.cu" };
    let baseline = match &frozen.vendor {
        Some(Implementation::Kernel(source) | Implementation::Candidate(source)) => {
            out.write("baseline.cu", source.as_bytes())?;
            Some("baseline.cu")
        }
        Some(Implementation::Cublas) => Some("cublas"),
        Some(Implementation::Torch { .. }) | None => None,
    };
    // How this run reached its model and its GPU is no part of the workload. The journal has it, for resuming.
    let optimizer = Settings {
        provider: None,
        base_url: None,
        model_command: None,
        worker_command: Vec::new(),
        python: None,
        max_tokens: None,
        max_cost: None,
        price: None,
        ..state.settings.clone()
    };
    let workload = json!({
        "description": frozen.description,
        "signature": frozen.problem.signature,
        "reference": frozen.reference_file(),
        "initial_kernel": initial,
        "input_cases": "input_cases.json",
        "baseline": baseline,
    });
    out.write("config.json", &pretty(&json!({"format": 1, "workload": workload, "optimizer": optimizer}))?)
}

/// Only where they are missing, since a user who reviews a draft may edit them.
fn write_workload(run: &Run, frozen: &Frozen) -> Result<()> {
    let cases = serde_json::to_string_pretty(&frozen.problem)? + "\n";
    for (name, text) in [
        ("input_cases.json", &cases),
        (frozen.reference_file(), &frozen.reference),
        ("initial.cu", &frozen.initial),
    ] {
        if !run.dir.join(name).exists() {
            write_atomically(&run.dir.join(name), text.as_bytes())?;
        }
    }
    Ok(())
}

type IsSame<'a> = &'a dyn Fn(&str) -> bool;

/// A resumed run would ignore edits to its workload, so it says so instead.
pub(crate) fn check_unedited(run: &Run) -> Result<()> {
    let Some(frozen) = &run.state().frozen else { return Ok(()) };
    let same_cases = |text: &str| {
        parse_json(text, Path::new(""))
            .ok()
            .and_then(|json| serde_json::from_value::<Problem>(json).ok())
            .as_ref()
            == Some(&frozen.problem)
    };
    let tests: [(&str, IsSame); 3] = [
        ("input_cases.json", &same_cases),
        (frozen.reference_file(), &|text| text.trim() == frozen.reference.trim()),
        ("initial.cu", &|text| text.trim() == frozen.initial.trim()),
    ];
    let flag = if run.state().candidates.len() > 1 { "--from" } else { "--workload" };
    for (name, same) in tests {
        let path = run.dir.join(name);
        // An empty file is what a power cut leaves, not an edit.
        if path.metadata().is_ok_and(|found| found.len() == 0) {
            std::fs::remove_file(&path)?;
        }
        ensure!(
            !path.exists() || same(&read_text(&path, 16 * MAX_SOURCE_BYTES as u64)?),
            "{} was edited, but a run's workload is frozen\nhelp: start a new run from the edit with `kopt {flag} {}`, or delete the file to resume without it",
            path.display(),
            run.dir.display()
        );
    }
    Ok(())
}

fn write_calls(run: &Run) -> Result<()> {
    let folder = run.dir.join("calls");
    for (number, call) in run.state().calls.iter().enumerate() {
        for (kind, hash) in
            [("prompt", Some(&call.prompt)), ("reply", call.reply.as_ref().map(|reply| &reply.text))]
        {
            let path = folder.join(format!("{}.{kind}.md", run.state().call_id(number)));
            if let Some(hash) = hash.filter(|_| !path.exists()) {
                std::fs::create_dir_all(&folder)
                    .with_context(|| format!("cannot create {}", folder.display()))?;
                write_atomically(&path, run.blobs.text(hash)?.as_bytes())?;
            }
        }
    }
    Ok(())
}
