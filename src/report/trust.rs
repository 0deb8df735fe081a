//! What must be said first of a winner: that it has failed a check, lacks one, or passed a weakened one.

use anyhow::{Result, bail};

use super::{history, restart_command};
use crate::journal::{Candidate, Run};
use crate::support::plain::one_line;

pub(crate) const NO_WINNER: &str = "no candidate is correct";
pub(crate) const FAILED_WINNER: &str = "the winner failed `kopt verify`";

pub(super) fn warnings(run: &Run) -> Vec<String> {
    let (state, mut all) = (run.state(), Vec::new());
    for (candidate, reason) in state.candidates.iter().filter_map(|each| Some((each, each.refuted.as_ref()?)))
    {
        let (file, reason) = (history::file_name(run, candidate), cause(reason));
        all.push(match state.is_best(candidate) {
            true => format!(
                "the winner FAILED `kopt verify`, so do not use it: {reason}\nhelp: `kopt resume RUN` falls back on the next best"
            ),
            false => format!("an earlier winner, which is kept as {file}, fails today's checks: {reason}\nhelp: replace any export that was made of it"),
        });
    }
    let Some(evaluation) = state.best_evaluation().filter(|_| state.failed_winner().is_none()) else {
        return all;
    };
    let missing = Vec::from_iter(evaluation.missing_checks().map(|check| check.to_string()));
    if !missing.is_empty() {
        all.push(format!(
            "the winner was judged before kopt had these checks: {}\nhelp: `kopt resume RUN` runs them, as does `kopt verify RUN` on the run's kind of device",
            missing.join(", ")
        ));
    }
    all.into_iter().chain(evaluation.weaknesses.iter().cloned()).collect()
}

/// Without its help, which is for the kernel's author.
fn cause(reason: &str) -> String {
    one_line(reason.split("\nhelp: ").next().unwrap_or_default(), 400)
}

/// For whatever hands the winner on.
pub(crate) fn require_correct_winner(run: &Run) -> Result<&Candidate> {
    let Some(best) = run.state().best() else {
        bail!("the run has no correct kernel\n{}", way_to_a_winner(run))
    };
    let Some(reason) = &best.refuted else { return Ok(best) };
    bail!(
        "{FAILED_WINNER}: {}\nhelp: `kopt resume {}` falls back on the next best, which you can then export",
        cause(reason),
        run.dir.display()
    )
}

/// For a run that has none. A plain resume changes nothing once all that it may try has failed.
pub(crate) fn way_to_a_winner(run: &Run) -> String {
    let (state, dir) = (run.state(), run.dir.display());
    let is_pending = state.next_iteration() == 0
        || state.unevaluated().is_some()
        || state.calls.iter().any(|call| call.outcome.is_none());
    let latest = state.latest_iteration();
    let calls = state.calls.len() as u32;
    if state.settings.has_model() && state.settings.max_calls.is_some_and(|most| calls >= most) {
        format!("help: allow the model more with `kopt resume {dir} --max-calls {}`", calls + 1)
    } else if is_pending || (state.settings.has_model() && latest < state.settings.max_iterations) {
        format!("help: go on with `kopt resume {dir}`")
    } else if state.settings.has_model() {
        format!("help: ask the model for another with `kopt resume {dir} --max-iterations {}`", latest + 1)
    } else {
        format!(
            "help: start from a correct kernel with {}, or give `kopt resume` a model",
            restart_command(run, "--workload", &["--initial-kernel", "FILE"])
        )
    }
}

/// A warning as one paragraph, for a page on which its lines would run together.
pub(crate) fn as_prose(warning: &str) -> String {
    let parts = warning.split("\nhelp: ").map(|part| one_line(part, usize::MAX));
    parts.reduce(|all, help| format!("{}. Help: {help}", all.trim_end_matches('.'))).unwrap_or_default()
}
