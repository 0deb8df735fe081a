//! What a run is due to do next, from its state alone.

use anyhow::{Result, bail};
use kopt_harness::spec::Verdict;

use super::stall;
use super::supply::{self, Supplied};
use crate::engine::draft;
use crate::journal::{Outcome, Proposal, State, Termination, Topic, Turn};

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Choose a parent and a move, and ask for a kernel.
    Propose {
        iteration: u32,
        proposer: u32,
    },
    Ask(Topic),
    /// Get this call's reply.
    Await(usize),
    /// Make something of this call's reply.
    Read(usize),
    Freeze,
    /// Enter a kernel that no call proposed.
    Supply(Supplied),
    /// Enter a candidate of an earlier run.
    Inherit(Proposal),
    /// Measure the device's ceilings and the vendor baseline.
    MeasureBaselines,
    Evaluate(usize),
    Conclude,
    /// Give back the iterations that had no usable reply, and fail.
    Stall {
        from_iteration: u32,
    },
}

/// No actions means that the run is over. Once a `limit` is reached, the only calls that go on are those
/// that are `paid_for`.
pub(super) fn next(
    state: &State,
    limit: Option<Termination>,
    paid_for: &dyn Fn(usize) -> bool,
) -> Result<Vec<Action>> {
    let is_free = |action: &Action| match action {
        Action::Await(call) => paid_for(*call),
        Action::Ask(_) => false,
        _ => true,
    };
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
        if let Some(limit) = limit.filter(|_| !drafts.iter().all(is_free)) {
            bail!("the workload is not drafted yet, but {limit}\nhelp: resume with a higher limit");
        }
        return Ok(if drafts.is_empty() { vec![Action::Freeze] } else { drafts });
    };
    if state.baselines.is_none() && !state.emulated() {
        return Ok(vec![Action::MeasureBaselines]);
    }
    if let Some(proposal) = state.inherited.iter().find(|each| each.candidate == state.candidates.len()) {
        return Ok(vec![Action::Inherit(proposal.clone())]);
    }
    if let Some(first) = supply::start(state, frozen).or_else(|| supply::first(state, frozen)) {
        return Ok(vec![Action::Supply(first)]);
    }
    let evaluation = state.unevaluated().map(Action::Evaluate);
    let mut actions = match state.settings.has_model() {
        true if evaluation.is_none() || state.settings.parallel > 1 => model_turns(state, limit.is_none()),
        false if evaluation.is_none() && limit.is_none() => {
            Vec::from_iter(supply::next(state, frozen).map(Action::Supply))
        }
        _ => Vec::new(),
    };
    actions.retain(|action| limit.is_none() || is_free(action));
    // Every call is set going before the device is, since the loop waits for an evaluation.
    if actions.iter().all(|action| matches!(action, Action::Await(_))) {
        actions.extend(evaluation);
    }
    if actions.is_empty() && state.best().is_some() && state.conclusion().is_none() {
        actions.push(Action::Conclude);
    }
    let is_over = actions.is_empty();
    let is_between = is_over
        || matches!(actions[..], [Action::Propose { iteration, .. }] if iteration > state.latest_iteration());
    if is_between && state.settings.has_model() && state.latest_iteration() <= state.settings.max_iterations {
        match (limit, stall::wasted_from(state, is_over)) {
            (Some(limit), _) => stall::check_spent(state, limit)?,
            (None, Some(from_iteration)) => return Ok(vec![Action::Stall { from_iteration }]),
            (None, None) => {}
        }
    }
    Ok(actions)
}

/// In an iteration, each proposer makes one proposal with up to `max_retries` repairs. A kernel that was accepted
/// ended its turn, so none is bought for it if it falls later.
fn model_turns(state: &State, may_ask: bool) -> Vec<Action> {
    let (latest, settings) = (state.latest_iteration(), &state.settings);
    let research = state.calls.iter().position(|call| call.topic == Topic::Research);
    if latest > settings.max_iterations {
        return Vec::new();
    }
    let last_calls = state.last_turns();
    let follow_up = |&(call, turn): &(usize, Turn)| {
        let ask = |turn| may_ask.then_some(Action::Ask(Topic::Kernel(turn)));
        let repair = |parent| {
            ask(Turn { attempt: turn.attempt + 1, parent, ..turn })
                .filter(|_| turn.attempt < settings.max_retries)
        };
        match state.calls[call].outcome {
            None => Some(Action::Await(call)),
            Some(Outcome::Answered(_)) => ask(turn),
            Some(Outcome::Refused(_)) => repair(turn.parent),
            Some(Outcome::Proposed(candidate))
                if state.candidates[candidate]
                    .verdict()
                    .is_some_and(|verdict| verdict != Verdict::Correct)
                    && !state.candidates[candidate].has_fallen() =>
            {
                repair(Some(candidate))
            }
            Some(_) => None,
        }
    };
    // An agent's kernels, sent over MCP, can leave an earlier iteration's call open.
    let left_open =
        state.turns().filter(|(call, turn)| turn.iteration < latest && state.calls[*call].outcome.is_none());
    let due: Vec<Action> = left_open
        .map(|(call, _)| Action::Await(call))
        .chain(last_calls.values().filter_map(follow_up))
        .collect();
    let absent = (0..settings.parallel).find(|proposer| !last_calls.contains_key(proposer));
    if !due.is_empty() {
        return absent
            .filter(|_| may_ask && !last_calls.is_empty())
            .map_or(due, |proposer| vec![Action::Propose { iteration: latest, proposer }]);
    }
    let next = match research {
        _ if !may_ask
            || state.stop.is_some()
            || state.next_iteration() > settings.max_iterations
            || state.unevaluated().is_some() =>
        {
            None
        }
        None if settings.researches() => Some(Action::Ask(Topic::Research)),
        Some(call) if settings.researches() && state.calls[call].outcome.is_none() => {
            Some(Action::Await(call))
        }
        _ => Some(Action::Propose { iteration: state.next_iteration(), proposer: 0 }),
    };
    next.into_iter().collect()
}
