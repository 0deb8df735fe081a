//! Chooses a new proposal's language, its parent and the move to suggest for it.

use kopt_harness::lang::Language;

use super::bandit::{self, Evidence};
use super::experience::Experience;
use crate::journal::{Bottleneck, Candidate, Move, State, Turn};

/// A kernel that takes more than this many times the best's time is no parent.
const NEAR: f64 = 1.5;
/// After this many rounds with no gain, and then every as many, a lone proposer gets the runner-up.
const PATIENCE: u32 = 3;

/// The language's best kernel, and then the best that each other move has made in it, if that is near.
fn parents<'a>(state: &'a State, language: &Language) -> Vec<&'a Candidate> {
    let Some((best, least)) = state.best_in(language).and_then(|best| Some((best, state.score(best)?)))
    else {
        return Vec::new();
    };
    let mut near: Vec<_> = state
        .candidates
        .iter()
        .filter(|each| each.proposal.language == language)
        .filter_map(|each| Some((each, state.score(each).filter(|score| *score <= NEAR * least)?)))
        .collect();
    near.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut chosen = vec![best];
    for (candidate, _) in near {
        if candidate.proposal.made.is_some()
            && chosen.iter().all(|other| other.proposal.made != candidate.proposal.made)
        {
            chosen.push(candidate);
        }
    }
    chosen
}

pub(super) fn turn(state: &State, experience: Option<&Experience>, iteration: u32, proposer: u32) -> Turn {
    let language = super::language::next(state, NEAR);
    let (parents, plain) =
        (parents(state, language), Turn { iteration, proposer, language, ..Turn::default() });
    let Some(best) = parents.first().filter(|_| state.best().is_some()) else {
        // With nothing correct yet, there is only the latest failure to build on, or another language's best.
        let failure = state.candidates.iter().rfind(|each| each.proposal.language == language);
        return Turn { parent: failure.or(state.best()).map(|parent| parent.proposal.candidate), ..plain };
    };
    let stale = iteration.saturating_sub(best.proposal.iteration + 1);
    let place = if state.settings.parallel == 1 {
        u32::from(stale > 0 && stale.is_multiple_of(PATIENCE))
    } else {
        proposer / 2
    };
    let parent = parents[place as usize % parents.len()];
    let diagnosis = state.diagnosis(parent, None);
    let bottleneck = diagnosis.as_ref().map_or(Bottleneck::Memory, |diagnosis| diagnosis.bottleneck);

    let rewarded = |candidate: &Candidate| {
        state
            .turn_of(candidate)
            .filter(|then| (then.bottleneck, then.language) == (Some(bottleneck), language))?;
        candidate.proposal.made.zip(candidate.reward())
    };
    // A move that could not be made to work has no reward, so only resting it keeps it from coming straight back.
    let recent = state.turns().rev().map(|(_, turn)| turn).take_while(|turn| turn.iteration + 1 >= iteration);
    let rests = |turn: &Turn| turn.iteration == iteration || best.proposal.iteration != turn.iteration;
    let possible = !state.emulated()
        && state.machine().is_some_and(|machine| machine.device.compute_capability.number() >= 75);
    let evidence = Evidence {
        this_run: state.candidates.iter().filter_map(rewarded).collect(),
        other_runs: experience
            .into_iter()
            .flat_map(|store| store.recall(state, language, bottleneck))
            .map(|entry| (entry.made, entry.reward))
            .collect(),
        remedies: diagnosis
            .iter()
            .flat_map(|diagnosis| &diagnosis.findings)
            .filter_map(|finding| finding.remedy)
            .collect(),
        barred: recent
            .filter(|turn| turn.language == language && rests(turn))
            .filter_map(|turn| turn.suggested)
            .chain((!possible).then_some(Move::TensorCores))
            .chain(Move::ALL.into_iter().filter(|each| !each.exists_in(language)))
            .collect(),
    };
    Turn {
        parent: Some(parent.proposal.candidate),
        bottleneck: Some(bottleneck),
        suggested: Some(bandit::choose(bottleneck, &evidence)),
        ..plain
    }
}
