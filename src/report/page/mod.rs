//! `report.html`, and the index of many runs: single files that fetch nothing and run no script.
//!
//! Each section has a module that gathers its values and a template of the same name. Only templates write
//! markup, and they escape every value.

mod answer;
mod attempts;
mod chart;
mod cost;
mod diff;
mod heatmap;
mod html;
mod index;
mod kernel;
pub(crate) mod model;
mod progress;
mod roofline;
mod status;
mod tree;
mod tuning;

pub(crate) use status::recorded as recorded_status;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

pub(crate) use index::Index;

use super::{Status, as_prose, summary, title};
use crate::journal::Run;
use crate::support::owned::OwnedFiles;

pub(crate) const NAME: &str = "report.html";

/// With no status, the page has the one that the run last wrote down.
pub(crate) fn write(run: &Run, out: &mut OwnedFiles, status: Option<&Status>) -> Result<()> {
    let state = run.state();
    let values = json!({
        "name": name(&run.dir),
        "title": title::of(state),
        "status": status::describe(run, status),
        "emulated": state.emulated(),
        "device": state.machine().map(|machine| &machine.device.name),
        "compiler": state.compiler(),
        "warnings": Vec::from_iter(summary::warnings(run).iter().map(|warning| as_prose(warning))),
        "failed": answer::of_failed(state),
        "answer": answer::of(state),
        "workload": state.frozen.as_ref().map(|frozen| {
            crate::prompts::workload(&frozen.description, &frozen.problem, state.settings.precision)
        }).transpose()?,
        "heatmap": heatmap::of(state),
        "progress": progress::of(state),
        "roofline": roofline::of(state),
        "attempts": attempts::of(run)?,
        "tuning": tuning::of(run)?,
        "cost": cost::of(state),
        "kernel": kernel::of(run)?,
    });
    out.write(NAME, html::render("report.html", &values)?.as_bytes())
}

fn name(dir: &Path) -> String {
    let dir = dir.canonicalize().unwrap_or(dir.into());
    dir.file_name().unwrap_or_default().display().to_string()
}
