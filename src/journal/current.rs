//! Which candidates have figures that hold on the current device.

use kopt_harness::check::Implementation;
use kopt_harness::spec::Verdict;
use kopt_harness::worker::Machine;

use super::candidate::Candidate;
use super::event::CandidateResult;
use super::state::State;

/// After a move to another device, the leading candidates are measured again, up to this many.
const REMEASURED: usize = 20;

impl State {
    /// The next candidate that needs evaluating on the current device.
    pub(crate) fn unevaluated(&self) -> Option<usize> {
        let elsewhere = |candidate: &&Candidate| {
            let result = candidate.result.as_ref();
            result.is_some_and(|result| {
                !self.is_current(&result.device)
                    && matches!(result.evaluation.verdict, Verdict::Correct | Verdict::Unsupported)
            })
        };
        let first_correct =
            self.candidates.iter().find(|candidate| candidate.verdict() == Some(Verdict::Correct));
        let old_score = |candidate: &&Candidate| {
            candidate.evaluation().and_then(|evaluation| evaluation.score()).unwrap_or(f64::MAX)
        };
        let room = self.candidates.iter().filter_map(|candidate| self.score(candidate)).count() < REMEASURED;
        let leader = self
            .candidates
            .iter()
            .filter(elsewhere)
            .min_by(|a, b| old_score(a).total_cmp(&old_score(b)))
            .filter(|_| room);
        // The best goes first, so that the others have something to challenge.
        let stale = [self.best(), first_correct].into_iter().flatten().find(elsewhere).or(leader);
        stale
            .or_else(|| self.candidates.iter().find(|candidate| candidate.result.is_none()))
            .map(|candidate| candidate.proposal.candidate)
    }

    /// The baseline, if it has been timed on the current device.
    pub(crate) fn vendor(&self) -> Option<Implementation> {
        self.baselines.as_ref()?.vendor(self.frozen.as_ref()?.vendor.as_ref())
    }

    /// A candidate's last result, if that is from a card of the current one's model, with the same compiler.
    pub(crate) fn result_on_like_card(&self, candidate: usize) -> Option<&CandidateResult> {
        let (result, current) = (self.candidates[candidate].result.as_ref()?, self.machine()?);
        let earlier = self.machines.get(&result.device)?;
        earlier.is_like(current).then_some(result)
    }

    /// The best candidate and its card, unless only the emulator has judged it.
    pub(crate) fn timed_winner(&self) -> Option<(&Candidate, &Machine)> {
        let best = self.best()?;
        let machine = self.machines.get(&best.result.as_ref()?.device)?;
        (!machine.device.emulated).then_some((best, machine))
    }
}
