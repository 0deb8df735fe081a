//! A run as its journal tells it. Resuming and reporting are this one fold.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use kopt_harness::evaluation::Evaluation;
use kopt_harness::measure::Yardsticks;
use kopt_harness::verdict::Verdict;
use kopt_harness::worker::Machine;

use super::event::{Conclusion, Event, Judgement, Part, Proposal, Topic};
use crate::model::Usage;
use crate::settings::Settings;
use crate::workload::{Brief, Frozen};

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub settings: Settings,
    pub brief: Brief,
    /// The current one is last.
    pub machines: IndexMap<String, Machine>,
    pub calls: Vec<Call>,
    pub frozen: Option<Frozen>,
    pub candidates: Vec<Candidate>,
    best: Option<usize>,
    /// Of the current device.
    pub yardsticks: Option<Yardsticks>,
    /// Why the model gave up, if it did.
    pub stop: Option<String>,
    conclusion: Option<Conclusion>,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub topic: Topic,
    pub prompt: String,
    pub prefix_bytes: usize,
    pub reply: Option<Reply>,
    pub outcome: Option<Outcome>,
}

#[derive(Debug, Clone)]
pub(crate) struct Reply {
    pub text: String,
    pub author: String,
    pub usage: Usage,
    pub defect: Option<String>,
}

/// What was made of a reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Refused(String),
    Drafted(String),
    Proposed(usize),
    Stopped,
}

#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    pub proposal: Proposal,
    /// The latest, which may be from another device.
    pub result: Option<Judgement>,
}

impl Candidate {
    /// `3`, or `3.1` for its first repair.
    pub(crate) fn label(&self) -> String {
        match self.proposal {
            Proposal { iteration, attempt: 0, .. } => iteration.to_string(),
            Proposal { iteration, attempt, .. } => format!("{iteration}.{attempt}"),
        }
    }

    pub(crate) fn evaluation(&self) -> Option<&Evaluation> {
        self.result.as_ref().map(|result| &result.evaluation)
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.evaluation().map(|evaluation| evaluation.verdict)
    }
}

impl State {
    pub(super) fn fold(events: Vec<Event>) -> Result<Self> {
        let mut events = events.into_iter();
        let Some(Event::Started { settings, brief, .. }) = events.next() else {
            bail!("it does not begin with the run's start")
        };
        let mut state = Self {
            settings,
            brief: *brief,
            machines: IndexMap::new(),
            calls: Vec::new(),
            frozen: None,
            candidates: Vec::new(),
            best: None,
            yardsticks: None,
            stop: None,
            conclusion: None,
        };
        for (event, number) in events.zip(2..) {
            state
                .apply(event)
                .with_context(|| format!("event {number} does not follow from those before it"))?;
        }
        Ok(state)
    }

    pub(super) fn apply(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Started { .. } => bail!("the run has started already"),
            Event::Settings(settings) => {
                // A higher limit is a request for more, even of a model that had stopped.
                self.stop =
                    self.stop.take().filter(|_| settings.max_iterations <= self.settings.max_iterations);
                self.settings = settings;
            }
            Event::Device(machine) => {
                self.yardsticks = None;
                self.machines.shift_remove(&machine.device.id);
                self.machines.insert(machine.device.id.clone(), *machine);
            }
            Event::Asked { call, topic, prompt, prefix_bytes } => {
                ensure!(call == self.calls.len(), "call {call} is out of order");
                self.calls.push(Call { topic, prompt, prefix_bytes, reply: None, outcome: None });
            }
            Event::Replied { call, reply, author, usage, defect } => {
                self.call(call)?.reply = Some(Reply { text: reply, author, usage, defect })
            }
            Event::Refused { call, reason } => self.call(call)?.outcome = Some(Outcome::Refused(reason)),
            Event::Drafted { call, text } => self.call(call)?.outcome = Some(Outcome::Drafted(text)),
            Event::Frozen(frozen) => {
                ensure!(self.frozen.is_none(), "the workload is frozen already");
                frozen.problem.validate()?;
                self.frozen = Some(*frozen);
            }
            Event::Gauged(yardsticks) => self.yardsticks = Some(*yardsticks),
            Event::Proposed(proposal) => {
                let known = proposal.parent.is_none_or(|parent| parent < proposal.candidate);
                ensure!(
                    proposal.candidate == self.candidates.len() && known && self.frozen.is_some(),
                    "candidate {} is out of order",
                    proposal.candidate
                );
                if let Some(call) = proposal.call {
                    self.call(call)?.outcome = Some(Outcome::Proposed(proposal.candidate));
                }
                self.candidates.push(Candidate { proposal, result: None });
            }
            Event::Stopped { call, reason } => {
                self.call(call)?.outcome = Some(Outcome::Stopped);
                self.stop = Some(reason);
            }
            Event::Evaluated { candidate, result } => {
                self.best = if result.promoted {
                    Some(candidate)
                } else {
                    self.best.filter(|best| *best != candidate)
                };
                self.candidates.get_mut(candidate).context("no such candidate")?.result = Some(*result);
            }
            Event::Concluded(conclusion) => self.conclusion = Some(*conclusion),
        }
        Ok(())
    }

    fn call(&mut self, call: usize) -> Result<&mut Call> {
        self.calls.get_mut(call).context("no such call")
    }

    /// Names a call's files, such as `002-reference`.
    pub(crate) fn call_id(&self, call: usize) -> String {
        let topic = match self.calls[call].topic {
            Topic::Draft(part) => part.name().into(),
            Topic::Kernel { iteration, attempt: 0, .. } => format!("iteration-{iteration}"),
            Topic::Kernel { iteration, attempt, .. } => format!("iteration-{iteration}-repair-{attempt}"),
        };
        format!("{:03}-{topic}", call + 1)
    }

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

impl Part {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Signature => "signature",
            Self::Cases => "cases",
            Self::Reference => "reference",
            Self::Initial => "initial-kernel",
        }
    }
}
