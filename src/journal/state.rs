//! A run as its journal tells it. Resuming and reporting are this one fold.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use kopt_harness::evaluate::Evaluation;
use kopt_harness::measure::Baselines;
use kopt_harness::spec::Verdict;
use kopt_harness::worker::Machine;

use super::attempts::Attempts;
use super::event::{Conclusion, Entry, Event, Judgement, Part, Proposal, Topic, Turn};
use super::timeline::{Moment, Timeline};
use crate::model::Usage;
use crate::settings::{ProviderKind, Settings};
use crate::workload::{Brief, Frozen};

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub settings: Settings,
    pub brief: Brief,
    pub inherited: Vec<Proposal>,
    /// The current one is last.
    pub machines: IndexMap<String, Machine>,
    pub calls: Vec<Call>,
    pub frozen: Option<Frozen>,
    pub candidates: Vec<Candidate>,
    best: Option<usize>,
    /// Of the current device.
    pub baselines: Option<Baselines>,
    /// Why the model gave up, if it did.
    pub stop: Option<String>,
    conclusion: Option<Conclusion>,
    /// The HTTP API that the settings' base URL and model were last for.
    pub api: Option<ProviderKind>,
    pub timeline: Timeline,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub topic: Topic,
    pub prompt: String,
    pub prefix_bytes: usize,
    pub reply: Option<Reply>,
    pub outcome: Option<Outcome>,
    pub attempts: Attempts,
    /// Its iteration was given back, so it is no longer a turn of the search.
    is_void: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Reply {
    pub text: String,
    pub author: String,
    pub usage: Usage,
    pub defect: Option<String>,
    /// Whether it came from a provider that counts tokens.
    pub metered: bool,
}

/// What was made of a reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Refused(String),
    Drafted(String),
    Proposed(usize),
    Answered(String),
    Stopped,
}

#[derive(Debug, Clone)]
pub(crate) struct Candidate {
    pub proposal: Proposal,
    /// The latest, which may be from another device.
    pub result: Option<Judgement>,
    /// Its confirmed speedup over the holder when it was new, and 1 if it had none. A kernel that failed is untested.
    pub gain: Option<f64>,
    /// When it was first evaluated.
    pub judged: Option<Moment>,
}

/// `3` for the first proposer, and `3b` for the second.
fn round(iteration: u32, proposer: u32) -> String {
    let letter = char::from_digit(10 + proposer % 26, 36).filter(|_| proposer > 0);
    format!("{iteration}{}", letter.map(String::from).unwrap_or_default())
}

impl Candidate {
    pub(crate) fn round(&self) -> String {
        round(self.proposal.iteration, self.proposal.proposer)
    }

    /// `3`, or `3.1` for its first repair.
    pub(crate) fn label(&self) -> String {
        match self.proposal.attempt {
            0 => self.round(),
            attempt => format!("{}.{attempt}", self.round()),
        }
    }

    /// From 0 to 1, which a doubling earns. The root makes a late gain of a few percent count.
    pub(crate) fn reward(&self) -> Option<f64> {
        self.gain.map(|gain| gain.log2().clamp(0.0, 1.0).sqrt())
    }

    pub(crate) fn evaluation(&self) -> Option<&Evaluation> {
        self.result.as_ref().map(|result| &result.evaluation)
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        self.evaluation().map(|evaluation| evaluation.verdict)
    }
}

impl State {
    pub(crate) fn fold(events: Vec<Entry>) -> Result<Self> {
        let mut events = events.into_iter();
        let Some(Entry { event: Event::Started { settings, brief, .. }, .. }) = events.next() else {
            bail!("it does not begin with the run's start")
        };
        let mut state = Self {
            api: settings.api(),
            settings,
            brief: brief.brief,
            inherited: brief.inherited,
            machines: IndexMap::new(),
            calls: Vec::new(),
            frozen: None,
            candidates: Vec::new(),
            best: None,
            baselines: None,
            stop: None,
            conclusion: None,
            timeline: Timeline::default(),
        };
        for (event, number) in events.zip(2..) {
            state
                .apply(event)
                .with_context(|| format!("event {number} does not follow from those before it"))?;
        }
        state.calls.iter_mut().for_each(|call| call.attempts.abandon());
        Ok(state)
    }

    pub(super) fn apply(&mut self, Entry { event, stamp }: Entry) -> Result<()> {
        let is_repeat = matches!(event, Event::Evaluated { candidate, .. }
            if self.candidates.get(candidate).is_some_and(|known| known.result.is_some()));
        self.timeline.advance(&event, stamp, is_repeat);
        match event {
            Event::Started { .. } => bail!("the run has started already"),
            Event::Settings(settings) => {
                // A higher limit or a new hint is a request for more, even of a model that had stopped.
                if settings.max_iterations > self.settings.max_iterations
                    || settings.hint != self.settings.hint
                {
                    self.stop = None;
                }
                self.api = settings.api().or(self.api);
                self.settings = settings;
            }
            Event::Device(machine) => {
                self.baselines = None;
                self.machines.shift_remove(&machine.device.id);
                self.machines.insert(machine.device.id.clone(), *machine);
            }
            Event::Asked { call, topic, prompt, prefix_bytes } => {
                ensure!(call == self.calls.len(), "call {call} is out of order");
                let attempts = Attempts::default();
                self.calls.push(Call {
                    topic,
                    prompt,
                    prefix_bytes,
                    reply: None,
                    outcome: None,
                    attempts,
                    is_void: false,
                });
            }
            Event::Sent { call, terms } => {
                let price = self.settings.price.clone();
                self.call(call)?.attempts.send(terms, price);
            }
            Event::Unanswered { call, billed, usage } => self.call(call)?.attempts.end(billed, usage),
            Event::Replied { call, reply, author, usage, defect } => {
                let has_api = self.settings.api().is_some();
                let call = self.call(call)?;
                // A reply can wait in its spool while the provider is changed.
                let metered = call.attempts.is_open() && (has_api || usage != Usage::default());
                if metered {
                    call.attempts.end(true, usage);
                }
                call.reply = Some(Reply { text: reply, author, usage, defect, metered });
            }
            Event::Stalled { from_iteration } => {
                for call in &mut self.calls {
                    call.is_void |=
                        matches!(call.topic, Topic::Kernel(turn) if turn.iteration >= from_iteration);
                }
            }
            Event::Refused { call, reason } => self.call(call)?.outcome = Some(Outcome::Refused(reason)),
            Event::Drafted { call, text } => self.call(call)?.outcome = Some(Outcome::Drafted(text)),
            Event::Frozen(frozen) => {
                ensure!(self.frozen.is_none(), "the workload is frozen already");
                frozen.problem.validate()?;
                self.frozen = Some(*frozen);
            }
            Event::Gauged(baselines) => self.baselines = Some(*baselines),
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
                self.candidates.push(Candidate { proposal, result: None, gain: None, judged: None });
            }
            Event::Answered { call, answer } => self.call(call)?.outcome = Some(Outcome::Answered(answer)),
            Event::Stopped { call, reason } => {
                self.call(call)?.outcome = Some(Outcome::Stopped);
                // While another proposer has ideas, the search goes on.
                let stopped = |(call, _): &(usize, Turn)| self.calls[*call].outcome == Some(Outcome::Stopped);
                self.stop = self.last_turns().values().all(stopped).then_some(reason);
            }
            Event::Evaluated { candidate, result } => {
                self.best = if result.promoted {
                    Some(candidate)
                } else {
                    self.best.filter(|best| *best != candidate)
                };
                let candidate = self.candidates.get_mut(candidate).context("no such candidate")?;
                if candidate.result.is_none() && result.evaluation.verdict == Verdict::Correct {
                    candidate.gain =
                        Some(result.challenge.filter(|_| result.promoted).map_or(1.0, |lead| lead.speedup));
                }
                if result.promoted {
                    self.timeline.note_best(candidate.proposal.candidate);
                }
                candidate.judged.get_or_insert(self.timeline.now);
                candidate.result = Some(*result);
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
            Topic::Research => "research".into(),
            Topic::Kernel(Turn { iteration, proposer, attempt: 0, .. }) => {
                format!("iteration-{}", round(iteration, proposer))
            }
            Topic::Kernel(Turn { iteration, proposer, attempt, .. }) => {
                format!("iteration-{}-repair-{attempt}", round(iteration, proposer))
            }
        };
        format!("{:03}-{topic}", call + 1)
    }

    /// The calls that asked for a kernel, with their numbers.
    pub(crate) fn turns(&self) -> impl DoubleEndedIterator<Item = (usize, Turn)> {
        self.calls.iter().enumerate().filter_map(|(number, call)| match call.topic {
            Topic::Kernel(turn) if !call.is_void => Some((number, turn)),
            _ => None,
        })
    }

    /// The highest iteration that has begun.
    pub(crate) fn latest_iteration(&self) -> u32 {
        let proposed = self.candidates.iter().map(|candidate| candidate.proposal.iteration);
        self.turns().map(|(_, turn)| turn.iteration).chain(proposed).max().unwrap_or(0)
    }

    /// Each proposer's last call in the latest iteration.
    pub(crate) fn last_turns(&self) -> BTreeMap<u32, (usize, Turn)> {
        let latest = self.latest_iteration();
        self.turns()
            .filter(|(_, turn)| turn.iteration == latest)
            .map(|(call, turn)| (turn.proposer, (call, turn)))
            .collect()
    }

    pub(crate) fn turn_of(&self, candidate: &Candidate) -> Option<Turn> {
        match self.calls.get(candidate.proposal.call?)?.topic {
            Topic::Kernel(turn) => Some(turn),
            _ => None,
        }
    }

    /// What came of this proposer's calls in this iteration, latest first.
    pub(crate) fn outcomes(&self, turn: Turn) -> impl Iterator<Item = &Outcome> {
        let round = self.turns().rev().take_while(move |(_, each)| each.iteration == turn.iteration);
        round
            .filter(move |(_, each)| each.proposer == turn.proposer)
            .filter_map(|(call, _)| self.calls[call].outcome.as_ref())
    }

    pub(crate) fn answers(&self, turn: Turn) -> impl Iterator<Item = &String> {
        self.outcomes(turn)
            .filter_map(|outcome| if let Outcome::Answered(answer) = outcome { Some(answer) } else { None })
    }

    /// The hash of the research brief, if there is one.
    pub(crate) fn research(&self) -> Option<&String> {
        self.calls.iter().find_map(|call| match (call.topic, &call.outcome) {
            (Topic::Research, Some(Outcome::Drafted(brief))) => Some(brief),
            _ => None,
        })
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
