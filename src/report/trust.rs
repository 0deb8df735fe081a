//! What must be said first of a winner: that it has failed a check, lacks one, or passed a weakened one.

use super::history;
use crate::journal::Run;
use crate::support::plain::one_line;

pub(super) fn warnings(run: &Run) -> Vec<String> {
    let (state, mut all) = (run.state(), Vec::new());
    for (candidate, reason) in state.candidates.iter().filter_map(|each| Some((each, each.refuted.as_ref()?)))
    {
        let (file, reason) = (history::file_name(run, candidate), one_line(reason, 400));
        all.push(match state.is_best(candidate) {
            true => format!(
                "the winner FAILED `kopt verify`, so do not use it: {reason}\nhelp: `kopt resume RUN` judges it again, and falls back on the next best"
            ),
            false => format!("an earlier winner, which is kept as {file}, fails today's checks: {reason}"),
        });
    }
    let Some(evaluation) = state.best_evaluation() else { return all };
    let missing = Vec::from_iter(evaluation.missing_checks().map(|check| check.to_string()));
    if !missing.is_empty() {
        all.push(format!(
            "the winner was judged before kopt had these checks: {}\nhelp: `kopt resume RUN` or `kopt verify RUN` runs them",
            missing.join(", ")
        ));
    }
    all.into_iter().chain(evaluation.weaknesses.iter().cloned()).collect()
}
