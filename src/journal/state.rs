//! A run as its journal tells it.

use indexmap::IndexMap;
use kopt_harness::evaluate::Evaluation;
use kopt_harness::measure::Baselines;
use kopt_harness::worker::Machine;

use super::call::Call;
use super::candidate::Candidate;
use super::event::{Conclusion, Proposal};
use super::timeline::Timeline;
use crate::settings::{ProviderKind, Settings};
use crate::workload::{Brief, Frozen};

#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub settings: Settings,
    pub brief: Brief,
    pub inherited: Vec<Proposal>,
    /// The current one is last.
    pub machines: IndexMap<String, Machine>,
    pub calls: Vec<Call>,
    pub frozen: Option<Frozen>,
    pub candidates: Vec<Candidate>,
    pub(super) best: Option<usize>,
    /// Of the current device.
    pub baselines: Option<Baselines>,
    /// Why the model gave up, if it did.
    pub stop: Option<String>,
    pub(super) conclusion: Option<Conclusion>,
    /// The HTTP API that the settings' base URL and model were last for.
    pub api: Option<ProviderKind>,
    pub timeline: Timeline,
}

impl State {
    pub(crate) fn machine(&self) -> Option<&Machine> {
        self.machines.last().map(|(_, machine)| machine)
    }

    pub(crate) fn emulated(&self) -> bool {
        self.machine().is_some_and(|machine| machine.device.emulated)
    }

    pub(crate) fn is_current(&self, device: &str) -> bool {
        self.machines.last().is_some_and(|(id, _)| id == device)
    }

    /// Only on the current device: times from another are never compared.
    pub(crate) fn score(&self, candidate: &Candidate) -> Option<f64> {
        candidate.result.as_ref().filter(|result| self.is_current(&result.device))?.evaluation.score()
    }

    pub(crate) fn best(&self) -> Option<&Candidate> {
        self.candidates.get(self.best?)
    }

    pub(crate) fn best_evaluation(&self) -> Option<&Evaluation> {
        self.best()?.evaluation()
    }

    pub(crate) fn is_best(&self, candidate: &Candidate) -> bool {
        self.best == Some(candidate.proposal.candidate)
    }

    /// What speedups are over: the first correct candidate, which is the initial kernel unless that failed.
    pub(crate) fn baseline(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| self.score(candidate).is_some())
    }

    /// The final measurement, if it is still of the best kernel on the current device.
    pub(crate) fn conclusion(&self) -> Option<&Conclusion> {
        let baseline = self.baseline()?.proposal.candidate;
        self.conclusion.as_ref().filter(|found| {
            Some(found.best_candidate) == self.best
                && found.baseline_candidate == baseline
                && self.is_current(&found.device)
        })
    }
}
