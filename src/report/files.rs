//! Keeps a run directory's derived files in step with its journal.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::heatmap::Heatmap;
use super::records::{pretty, write_records};
use super::summary::path_in;
use super::{Status, Summary, page, picture};
use crate::journal::Run;
use crate::support::owned::OwnedFiles;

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
