//! Measurements in words, the same in the terminal, the heatmap and the prompts.

use kopt_harness::evaluation::CaseResult;
use kopt_harness::measure::Ratio;
use kopt_harness::spec::Problem;

use crate::run::{Candidate, State};

/// With three or four significant digits.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2 - value.abs().log10().floor().clamp(-3.0, 2.0) as i32) as usize)
}

pub(crate) fn time(millis: f64) -> String {
    match millis {
        ..1.0 => format!("{} µs", rounded(millis * 1e3)),
        1000.0.. => format!("{:.3} s", millis / 1e3),
        _ => format!("{millis:.*} ms", if millis < 10.0 { 3 } else { 1 }),
    }
}

/// A time, or on the emulator a memory cost.
pub(crate) fn score(value: f64, emulated: bool) -> String {
    if emulated { format!("cost {value:.2e}") } else { time(value) }
}

pub(crate) fn case_score(case: &CaseResult) -> Option<String> {
    case.score().map(|value| score(value, case.latency_ms.is_none()))
}

/// The bandwidth counts each tensor once, or twice if it is in-out.
pub(crate) fn rates(problem: &Problem, case: &CaseResult) -> Option<String> {
    let (millis, instance) = (case.latency_ms?, problem.instance(problem.cases.get(case.case_index)?).ok()?);
    let bytes: usize = instance
        .tensors
        .iter()
        .map(|tensor| tensor.bytes() * (1 + usize::from(tensor.output && tensor.data.is_some())))
        .sum();
    let flops = problem
        .flops_of(&instance)
        .ok()
        .flatten()
        .map(|flops| format!(", {} TFLOP/s", rounded(flops as f64 / millis / 1e9)));
    Some(format!("{} GB/s{}", rounded(bytes as f64 / millis / 1e6), flops.unwrap_or_default()))
}

pub(crate) fn times(ratio: f64) -> String {
    format!("{}×", rounded(ratio))
}

/// `1.52× (95% interval 1.50 to 1.54)`
pub(crate) fn ratio(ratio: Ratio) -> String {
    let digits = if ratio.speedup < 10.0 { 3 } else { 1 };
    match ratio.interval {
        Some([low, high]) => {
            format!("{:.digits$}× (95% interval {low:.digits$} to {high:.digits$})", ratio.speedup)
        }
        None => format!("{} by emulated memory cost", times(ratio.speedup)),
    }
}

/// What became of a candidate, in a sentence.
pub(crate) fn outcome(state: &State, candidate: &Candidate) -> String {
    let Some(result) = &candidate.result else { return "not evaluated yet".into() };
    let evaluation = &result.evaluation;
    let Some(value) = state.score(candidate) else {
        return evaluation
            .reason
            .as_ref()
            .map_or("correct, but measured only on another device".into(), |reason| {
                format!("{}: {reason}", evaluation.verdict)
            });
    };
    let standing = match result.challenge {
        Some(lead) if result.promoted => format!("became the best, {} over the holder", ratio(lead)),
        Some(lead) => format!("not clearly faster than the holder: {}", ratio(lead)),
        None if result.promoted && state.is_best(candidate) => "the best".into(),
        None if result.promoted => "was the best".into(),
        None if evaluation.emulated => "not clearly cheaper than the best".into(),
        None => "not faster than the best".into(),
    };
    format!(
        "correct, {}{}; {standing}",
        score(value, evaluation.emulated),
        if evaluation.emulated { " (emulated)" } else { "" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_significant_digits() {
        assert_eq!(
            [0.004321, 0.4321, 4.321, 432.1, 4321.0].map(time),
            ["4.32 µs", "432 µs", "4.321 ms", "432.1 ms", "4.321 s"]
        );
    }
}
