//! The languages that a run asks for, and how each stands.

use kopt_harness::lang::Language;

use super::call::Outcome;
use super::candidate::Candidate;
use super::state::State;
use crate::workload::Frozen;

impl State {
    /// Those of `--language`, or else that of the initial kernel.
    pub(crate) fn languages(&self) -> Vec<&'static Language> {
        match self.settings.language {
            Some(asked) => asked.list(),
            None => vec![self.frozen.as_ref().map(Frozen::language).unwrap_or_default()],
        }
    }

    /// The best kernel if it is in this language, or else the fastest correct one that is.
    pub(crate) fn best_in(&self, language: &Language) -> Option<&Candidate> {
        let is_in = |candidate: &&Candidate| candidate.proposal.language == language;
        let scored = self.candidates.iter().filter(is_in).filter_map(|each| Some((each, self.score(each)?)));
        let fastest = scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(candidate, _)| candidate);
        self.best().filter(is_in).or(fastest)
    }

    /// What compiled the best kernel, or while there is none, the last that was judged.
    pub(crate) fn compiler(&self) -> Option<&String> {
        let judged = self.best_evaluation().or(self.candidates.iter().rev().find_map(Candidate::evaluation));
        judged.and_then(|judged| judged.compiler.as_ref()).or(self.machine().map(|machine| &machine.compiler))
    }

    /// Whether the model chose to stop when it was last asked for this language.
    pub(crate) fn has_stopped_in(&self, language: &Language) -> bool {
        let last = self.turns().rfind(|(_, turn)| turn.language == language);
        last.is_some_and(|(call, _)| self.calls[call].outcome == Some(Outcome::Stopped))
    }
}
