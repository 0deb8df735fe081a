//! The kernels that enter a run with no call: its initial kernel, and those that came with its workload.

use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::Verdict;
use kopt_harness::support::blob;

use crate::journal::{Candidate, State};
use crate::workload::{Frozen, Origin, suits};

#[derive(Debug, PartialEq)]
pub(super) struct Supplied {
    pub iteration: u32,
    pub source: String,
    pub origin: Origin,
    pub untuned: bool,
}

/// With no initial kernel, a run starts from the fastest of its workload's kernels that proves correct.
pub(super) fn start(state: &State, frozen: &Frozen) -> Option<Supplied> {
    let is_due = frozen.initial.is_empty()
        && state.best().is_none()
        && state.unevaluated().is_none()
        && state.turns().next().is_none();
    let device = state.settings.limits().narrow(&state.machine().filter(|_| is_due)?.device);
    let is_untried =
        |source: &&String| entered(state, source).is_none() && suits(source, &frozen.problem, &device);
    Some(Supplied { iteration: 0, ..from_library(state, state.brief.library.iter().rfind(is_untried)?) })
}

/// The first candidate of a run that has none, unless a model is to write it.
pub(super) fn first(state: &State, frozen: &Frozen) -> Option<Supplied> {
    if !state.candidates.is_empty() {
        return None;
    }
    let (has_model, searches) = (state.settings.has_model(), state.settings.max_iterations > 0);
    let is_plain = frozen.initial_origin != Origin::User;
    // A built-in's plain kernel would be checked and timed only to be replaced.
    let replacement =
        || library(state, frozen).filter(|_| is_plain && !has_model && state.inherited.is_empty());
    replacement().or_else(|| {
        let (source, origin) = match frozen.initial.is_empty() {
            false => (&frozen.initial, frozen.initial_origin),
            true if has_model || is_script(&frozen.reference) => return None,
            true => (&frozen.reference, frozen.reference_origin),
        };
        let untuned = is_plain && has_model && searches;
        Some(Supplied { iteration: 0, source: source.clone(), origin, untuned })
    })
}

/// What a run with no model tries once all its candidates are evaluated.
pub(super) fn next(state: &State, frozen: &Frozen) -> Option<Supplied> {
    let was_passed_over =
        frozen.initial_origin == Origin::Library && entered(state, &frozen.initial).is_none();
    library(state, frozen)
        .filter(|_| !frozen.initial.is_empty())
        .or_else(|| (was_passed_over && state.best().is_none()).then(|| from_library(state, &frozen.initial)))
}

/// The fastest come last, and an earlier one is tried only if those fail or do not suit the card.
fn library(state: &State, frozen: &Frozen) -> Option<Supplied> {
    let device = state.settings.limits().narrow(&state.machine()?.device);
    let may_win = |source: &&String| {
        entered(state, source).is_none_or(|tried| tried.verdict() == Some(Verdict::Correct))
            && suits(source, &frozen.problem, &device)
    };
    let fastest =
        state.brief.library.iter().rfind(may_win).filter(|source| entered(state, source).is_none())?;
    Some(from_library(state, fastest)).filter(|next| next.iteration <= state.settings.max_iterations)
}

fn from_library(state: &State, source: &str) -> Supplied {
    let iteration = state.latest_iteration() + 1;
    Supplied { iteration, source: source.into(), origin: state.brief.author_of_library(), untuned: false }
}

fn entered<'a>(state: &'a State, source: &str) -> Option<&'a Candidate> {
    let hash = blob::hash(source.as_bytes());
    state.candidates.iter().find(|candidate| candidate.proposal.source == hash)
}
