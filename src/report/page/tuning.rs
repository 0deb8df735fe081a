//! The best kernel's sweep: how its configurations spread, and what each parameter did.

use anyhow::Result;
use kopt_harness::spec::describe_tuned;
use kopt_harness::tune::{CaseFindings, Findings};
use serde_json::{Value, json};

use super::chart::{Axis, Chart, linear};
use crate::advice::words;
use crate::journal::Run;

/// As many as `figures.css` has.
const SERIES: usize = 6;
/// Beyond this a sweep is drawn as a line alone.
const MAX_DOTS: usize = 60;
/// What fits under the smallest plot.
const NAMED_CHARS: usize = 15;

/// `None` if the best kernel had no sweep.
pub(super) fn of(run: &Run) -> Result<Option<Value>> {
    let Some(result) = run.state().best().and_then(|best| best.result.as_ref()) else { return Ok(None) };
    let Some(findings) = &result.findings else { return Ok(None) };
    let sweep = result.sweep.as_ref().map(|hash| run.blobs.text(hash)).transpose()?;
    let case = |(position, case): (usize, &CaseFindings)| {
        json!({
            "class": series(position),
            "index": case.case_index,
            "picked": describe_tuned(&case.picked),
            "time": words::time(case.picked_ms),
            "gain": case.default_ms.map(|default| words::times(default / case.picked_ms)),
        })
    };
    let count = findings.cases.first().map_or(0, |case| case.parameters.len());
    Ok(Some(json!({
        "summary": words::sweep(findings).first(),
        "fault": findings.fault,
        "cases": Vec::from_iter(findings.cases.iter().enumerate().map(case)),
        "spread": sweep.and_then(|csv| spread(&csv, findings)),
        "parameters": Vec::from_iter((0..count).filter_map(|position| parameter(findings, position))),
    })))
}

fn series(position: usize) -> String {
    format!("s{}", position % SERIES)
}

/// Speeds as percentages of the quickest, from times.
fn speeds(times: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64, f64)> {
    let times = Vec::from_iter(times.filter(|(_, millis)| *millis > 0.0));
    let least = times.iter().map(|(_, millis)| *millis).fold(f64::INFINITY, f64::min);
    times.into_iter().map(|(at, millis)| (at, 100.0 * least / millis, millis)).collect()
}

fn draw(chart: &mut Chart, findings: &Findings, cases: &[Vec<(f64, f64, f64)>]) {
    for (position, (case, points)) in findings.cases.iter().zip(cases).enumerate() {
        chart.line(&series(position), points.iter().map(|(x, y, _)| (*x, *y)));
        for (x, y, millis) in points.iter().filter(|_| points.len() <= MAX_DOTS) {
            chart.dot(
                &series(position),
                (*x, *y),
                format!("case {}: {}", case.case_index, words::time(*millis)),
            );
        }
    }
}

/// Every configuration that was timed, from the quickest.
fn spread(csv: &str, findings: &Findings) -> Option<Value> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let header = reader.headers().ok()?.clone();
    let rows = Vec::from_iter(reader.records().flatten());
    let ranked = |case: &CaseFindings| {
        let column = header.iter().position(|name| name == format!("case_{}_ms", case.case_index))?;
        let mut times: Vec<f64> = rows.iter().filter_map(|row| row.get(column)?.parse().ok()).collect();
        times.sort_by(f64::total_cmp);
        Some(speeds((1..).map(f64::from).zip(times)))
    };
    let cases: Vec<_> = findings.cases.iter().map(ranked).collect::<Option<_>>()?;
    let points = || cases.iter().flatten();
    points().next()?;
    let x = linear(points().map(|point| point.0).chain([0.0]), 1.0, "");
    let mut chart = Chart::new(x, linear(points().map(|point| point.1).chain([95.0]), 1.0, "%"));
    draw(&mut chart, findings, &cases);
    chart.finish("Configurations, from the quickest", "Speed against the quickest")
}

/// The names stand at 0, 1, 2 and so on. Of many, only some are shown.
fn named(names: Vec<String>) -> Axis {
    let widest = names.iter().map(String::len).max().unwrap_or(0) + 1;
    let (scale, most_ticks) =
        ((-0.5..names.len() as f64 - 0.5).into(), (NAMED_CHARS / widest).clamp(1, names.len()));
    Axis { scale, most_ticks, label: Box::new(move |at| names[at.round() as usize].clone()) }
}

/// The best that each value of one parameter reached. All of these plots share a scale.
fn parameter(findings: &Findings, position: usize) -> Option<Value> {
    let listed =
        findings.cases.first()?.parameters.get(position).filter(|listed| listed.best_ms.len() > 1)?;
    let count = findings.cases.len() as f64;
    let of_case = |(place, case): (usize, &CaseFindings)| {
        // Cases stand side by side, or one would hide another.
        let aside = 0.5 * ((place as f64 + 0.5) / count - 0.5);
        let times = case.parameters.get(position).into_iter().flat_map(|found| &found.best_ms);
        speeds(times.enumerate().filter_map(|(at, (_, millis))| Some((at as f64 + aside, (*millis)?))))
    };
    let worst = findings.cases.iter().flat_map(|case| &case.parameters).map(|each| 100.0 / each.effect());
    let x = named(listed.best_ms.iter().map(|(value, _)| value.to_string()).collect());
    let mut chart = Chart::new(x, linear(worst.chain([95.0, 100.0]), 1.0, "%"));
    draw(&mut chart, findings, &Vec::from_iter(findings.cases.iter().enumerate().map(of_case)));
    chart.finish("", &listed.name)
}
