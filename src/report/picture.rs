//! A run as the rows and columns of its heatmap.

use kopt_harness::spec::Purpose;

use super::heatmap::{Cell, Cells, Column, Heatmap, Row};
use super::words;
use crate::run::{Candidate, State};

/// A score for each case, and then their geometric mean.
fn scores(state: &State, candidate: &Candidate) -> Option<Vec<f64>> {
    let cases = candidate.evaluation()?.cases.iter().map(|case| case.score());
    cases.chain([state.score(candidate)]).collect()
}

/// `None` before any candidate has been evaluated.
pub(super) fn of(state: &State) -> Option<Heatmap> {
    let (frozen, device) = (state.frozen.as_ref()?, &state.machine()?.device);
    state.candidates.first()?.result.as_ref()?;
    let column = |(index, case): (usize, &kopt_harness::spec::Case)| Column {
        title: format!("case {index}"),
        detail: case.summary(),
        scored: case.purpose == Purpose::Performance,
    };
    let mut columns: Vec<Column> = frozen.problem.cases.iter().enumerate().map(column).collect();
    columns.push(Column {
        title: "geometric mean".into(),
        detail: "of the scored cases".into(),
        scored: true,
    });

    let baseline = state.baseline().and_then(|baseline| scores(state, baseline)).unwrap_or_default();
    let measured = |scores: Vec<f64>| {
        let cell = |(index, value): (usize, f64)| Cell::Value {
            text: words::score(value, device.emulated),
            speedup: baseline.get(index).map(|base| base / value),
        };
        Cells::Measured(scores.into_iter().enumerate().map(cell).collect())
    };
    let reference = state.conclusion().map(|found| Row {
        label: "reference".into(),
        change: format!("Defines the right answer ({})", frozen.reference_origin),
        best: false,
        cells: measured([&found.reference.case_scores[..], &[found.reference.score]].concat()),
    });
    let row = |candidate: &Candidate| {
        let cells = match (scores(state, candidate), candidate.evaluation()) {
            (Some(scores), _) => measured(scores),
            (None, Some(evaluation)) if let Some(reason) = &evaluation.reason => {
                Cells::Failed { verdict: evaluation.verdict.to_string(), reason: reason.clone() }
            }
            (None, found) => Cells::Measured(vec![
                Cell::Note(
                    if found.is_some() { "another device" } else { "pending" }.into()
                );
                columns.len()
            ]),
        };
        let change = format!("{} ({})", candidate.proposal.change, candidate.proposal.origin);
        Row { label: candidate.label(), change, best: state.is_best(candidate), cells }
    };
    let rows = reference.into_iter().chain(state.candidates.iter().map(row)).collect();

    let over = state.baseline().map_or("nothing: no candidate is correct".into(), |baseline| {
        format!("candidate {}", baseline.label())
    });
    let (subtitle, footnote) = match (device.emulated, state.conclusion()) {
        (true, _) => (
            format!("Emulated on the CPU: memory cost, and its ratio to {over}"),
            "A memory cost is an estimate with no unit, not a time. A gap under 2× is a tie.".into(),
        ),
        (false, concluded) => (
            format!("{}: speedup over {over}, and median time", device.name),
            concluded
                .map(|found| {
                    format!(
                        "The best, measured afresh against {over}: {}.",
                        words::ratio(found.baseline.lead)
                    )
                })
                .unwrap_or_default(),
        ),
    };
    Some(Heatmap {
        title: state.brief.description.lines().next().unwrap_or_default().into(),
        subtitle,
        columns,
        rows,
        footnote,
    })
}
