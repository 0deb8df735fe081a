//! What a run is due to do next, from its state alone.

use anyhow::Result;
use kopt_harness::blob;
use kopt_harness::verdict::Verdict;

use crate::run::{Outcome, State, Topic};
use crate::workload::{Origin, draft, suits};

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Ask(Topic),
    /// Get this call's reply.
    Await(usize),
    /// Make something of this call's reply.
    Read(usize),
    Freeze,
    /// Enter a kernel that no call proposed.
    Supply {
        iteration: u32,
        source: String,
        origin: Origin,
    },
    /// Measure the device's ceilings and the vendor baseline.
    Gauge,
    Evaluate(usize),
    Conclude,
}

/// No actions means that the run is over.
pub(super) fn next(state: &State) -> Result<Vec<Action>> {
    let open = || state.calls.iter().enumerate().filter(|(_, call)| call.outcome.is_none());
    if let Some((call, _)) = open().find(|(_, call)| call.reply.is_some()) {
        return Ok(vec![Action::Read(call)]);
    }
    let Some(frozen) = &state.frozen else {
        let await_or_ask = |part| {
            open()
                .find(|(_, call)| call.topic == Topic::Draft(part))
                .map_or(Action::Ask(Topic::Draft(part)), |(call, _)| Action::Await(call))
        };
        let drafts: Vec<Action> = draft::missing(state)?.into_iter().map(await_or_ask).collect();
        return Ok(if drafts.is_empty() { vec![Action::Freeze] } else { drafts });
    };
    if state.yardsticks.is_none() && !state.emulated() {
        return Ok(vec![Action::Gauge]);
    }
    if state.candidates.is_empty() {
        return Ok(vec![Action::Supply {
            iteration: 0,
            source: frozen.initial.clone(),
            origin: frozen.initial_origin,
        }]);
    }
    let action = state
        .unevaluated()
        .map(Action::Evaluate)
        .or_else(|| if state.settings.has_model() { model_turn(state) } else { library_turn(state) });
    let unconcluded = state.best().is_some() && state.conclusion().is_none();
    Ok(action.or(unconcluded.then_some(Action::Conclude)).into_iter().collect())
}

/// The highest iteration that has begun.
fn latest_iteration(state: &State) -> u32 {
    let asked = state.calls.iter().filter_map(|call| {
        if let Topic::Kernel { iteration, .. } = call.topic { Some(iteration) } else { None }
    });
    asked.chain(state.candidates.iter().map(|candidate| candidate.proposal.iteration)).max().unwrap_or(0)
}

fn library_turn(state: &State) -> Option<Action> {
    let (problem, device) =
        (&state.frozen.as_ref()?.problem, state.settings.limits().narrow(&state.machine()?.device));
    let is_due = |source: &&String| {
        let hash = blob::hash(source.as_bytes());
        state.candidates.iter().all(|candidate| candidate.proposal.source != hash)
            && suits(source, problem, &device)
    };
    let iteration = latest_iteration(state) + 1;
    // The fastest come last, and are tried first, so that a short run has them and the others need no probes.
    let source =
        state.brief.library.iter().rfind(is_due).filter(|_| iteration <= state.settings.max_iterations)?;
    Some(Action::Supply { iteration, source: source.clone(), origin: Origin::Library })
}

/// An iteration is one proposal, with up to `max_retries` repairs.
fn model_turn(state: &State) -> Option<Action> {
    let (latest, settings) = (latest_iteration(state), &state.settings);
    if state.stop.is_some() || latest > settings.max_iterations {
        return None;
    }
    let last = state.calls.iter().enumerate().next_back();
    if let Some((number, call)) = last
        && let Topic::Kernel { iteration, attempt, parent } = call.topic
        && iteration == latest
    {
        let again = |parent| {
            (attempt < settings.max_retries).then_some(Action::Ask(Topic::Kernel {
                iteration,
                attempt: attempt + 1,
                parent,
            }))
        };
        let repair = match call.outcome {
            None => Some(Action::Await(number)),
            Some(Outcome::Refused(_)) => again(parent),
            Some(Outcome::Proposed(candidate))
                if state.candidates[candidate].verdict() != Some(Verdict::Correct) =>
            {
                again(Some(candidate))
            }
            Some(_) => None,
        };
        if repair.is_some() {
            return repair;
        }
    }
    // With nothing correct yet, the latest failure is the only thing to build on.
    let parent = state.best().or(state.candidates.last()).map(|candidate| candidate.proposal.candidate);
    (latest < settings.max_iterations).then_some(Action::Ask(Topic::Kernel {
        iteration: latest + 1,
        attempt: 0,
        parent,
    }))
}
