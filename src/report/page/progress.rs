//! Each candidate's result, and the best so far, against model calls and against time.

use kopt_harness::spec::Verdict;
use plotters::prelude::Ranged;
use serde_json::{Value, json};

use super::chart::{Chart, linear};
use crate::advice::words;
use crate::journal::{Candidate, Moment, State};
use crate::report::Scale;

pub(super) fn of(state: &State) -> Option<Value> {
    let (scale, timeline) = (Scale::of(state)?, &state.timeline);
    let by_calls = match timeline.now.replies {
        0 => plot(state, &scale, "Candidate", 1.0, &|_, candidate| candidate as f64),
        _ => plot(state, &scale, "Model calls", 1.0, &|moment, _| moment.replies as f64),
    };
    let (unit, seconds) = match timeline.now.seconds {
        ..180.0 => ("Seconds", 1.0),
        ..10_800.0 => ("Minutes", 60.0),
        _ => ("Hours", 3600.0),
    };
    let title = format!("{unit} of running");
    let by_time = (timeline.now.seconds > 0.0)
        .then(|| plot(state, &scale, &title, 0.01, &|moment, _| moment.seconds / seconds));
    let elsewhere = state.candidates.iter().filter(|candidate| {
        candidate.verdict() == Some(Verdict::Correct) && state.score(candidate).is_none()
    });
    Some(json!({
        "by_calls": by_calls?,
        "by_time": by_time,
        "elsewhere": elsewhere.count(),
        "failures": state.candidates.iter().any(has_failed),
    }))
}

fn has_failed(candidate: &Candidate) -> bool {
    candidate.verdict().is_some_and(|verdict| verdict != Verdict::Correct)
}

/// `when` places what happened to a candidate at a moment.
fn plot(
    state: &State,
    scale: &Scale,
    title: &str,
    least_step: f64,
    when: &dyn Fn(Moment, usize) -> f64,
) -> Option<Value> {
    let emulated = state.emulated();
    let height = |score: f64| if emulated { Some(score) } else { scale.gain(score) };
    let height_of = |candidate: &Candidate| height(state.score(candidate)?);
    let base = scale.scores.last().and_then(|score| height(*score));
    let heights = state.candidates.iter().filter_map(height_of).chain(base).chain((!emulated).then_some(0.0));
    // A memory cost can be 0, which no logarithm reaches. The room above is for the baseline's name.
    let y = match emulated {
        true => linear(heights.chain([0.0]).map(|cost| cost * 1.1), 0.01, ""),
        false => linear(heights, 0.01, "×"),
    };
    let worst = if emulated { y.scale.range().end } else { 0.0 };
    let end = when(state.timeline.now, state.candidates.len().saturating_sub(1));
    let mut chart = Chart::new(linear([0.0, end], least_step, ""), y);
    if let Some(base) = base {
        chart.level("base", (0.0, base), scale.name.clone());
    }

    let mut steps: Vec<(f64, f64)> = Vec::new();
    for (moment, best) in &state.timeline.bests {
        let Some(y) = state.candidates.get(*best).and_then(height_of) else { continue };
        let x = when(*moment, *best);
        steps.extend(steps.last().map(|(_, held)| (x, *held)));
        steps.push((x, y));
    }
    steps.extend(steps.last().map(|(_, held)| (end, *held)));
    chart.line("lead", steps);

    // The best is drawn last, over any crowd.
    let others = state.candidates.iter().filter(|candidate| !state.is_best(candidate));
    for candidate in others.chain(state.best()) {
        let Some(x) = candidate.first_evaluated.map(|moment| when(moment, candidate.proposal.candidate))
        else {
            continue;
        };
        let named = |result: String| format!("{}: {result}", candidate.label());
        if let Some((score, y)) = state.score(candidate).zip(height_of(candidate)) {
            let class = if state.is_best(candidate) { "best" } else { "tried" };
            chart.dot(class, (x, y), named(words::score(score, emulated)));
        } else if let Some(verdict) = candidate.verdict().filter(|_| has_failed(candidate)) {
            chart.dot("failed", (x, worst), named(verdict.to_string()));
        }
    }
    match emulated {
        true => chart.finish(title, "Emulated memory cost; lower is better"),
        false => chart.finish(title, &format!("Speedup over {}", scale.name)),
    }
}
