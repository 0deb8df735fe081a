//! Chooses the language of a new proposal, in a run that may use several.

use indexmap::IndexSet;
use kopt_harness::lang::Language;

use crate::journal::State;

/// The proposals that each language gets before times decide.
const TRIALS: usize = 2;
/// A language that is behind then gets one proposal in this many: the first if it is near the best.
const SHARES: [usize; 2] = [3, 6];

/// Proposals are counted, and not their repairs or questions. Up to `near` times the best's time is near it.
pub(super) fn next(state: &State, near: f64) -> &'static Language {
    let proposals = state.turns().map(|(_, turn)| (turn.iteration, turn.proposer, turn.language));
    let asked =
        Vec::from_iter(IndexSet::<_>::from_iter(proposals).into_iter().map(|(.., language)| language));
    let mut open = state.languages();
    if !open.iter().all(|language| state.has_stopped_in(language)) {
        open.retain(|language| !state.has_stopped_in(language));
    }
    let least = state.best().and_then(|best| state.score(best));
    let lag = |language| Some(state.score(state.best_in(language)?)? / least?);
    let leader = state.best().map(|best| best.proposal.language).filter(|leader| open.contains(leader));
    choose(&open, &asked, leader, &|language| lag(language).is_some_and(|lag| lag <= near))
}

fn choose<'a>(
    open: &[&'a Language],
    asked: &[&Language],
    leader: Option<&'a Language>,
    is_near: &dyn Fn(&'a Language) -> bool,
) -> &'a Language {
    let count = |language: &Language| asked.iter().filter(|each| **each == language).count();
    let rarest =
        open.iter().copied().min_by_key(|language| count(language)).unwrap_or(<&Language>::default());
    let Some(leader) = leader.filter(|_| count(rarest) >= TRIALS) else { return rarest };
    let is_due = |language: &&'a Language| {
        let waited = asked.iter().rev().take_while(|each| *each != language).count();
        *language != leader && waited + 1 >= SHARES[usize::from(!is_near(language))]
    };
    open.iter().copied().find(is_due).unwrap_or(leader)
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::{CUDA, LANGUAGES, TRITON};

    use super::*;

    #[test]
    fn each_language_gets_its_trials_and_then_the_leader_gets_most() {
        let cases = [
            (LANGUAGES, None, false, "CTCTCTCTCTCT"),
            (LANGUAGES, Some(&CUDA), true, "CTCTCCTCCTCC"),
            (LANGUAGES, Some(&CUDA), false, "CTCTCCCCCTCC"),
            (LANGUAGES, Some(&TRITON), true, "CTCTTCTTCTTC"),
            (&LANGUAGES[1..], None, false, "TTTTTTTTTTTT"),
        ];
        for (open, leader, is_near, wanted) in cases {
            let mut asked = Vec::new();
            while asked.len() < wanted.len() {
                asked.push(choose(open, &asked, leader, &|_| is_near));
            }
            assert_eq!(String::from_iter(asked.iter().map(|language| &language.name[..1])), wanted);
        }
    }
}
