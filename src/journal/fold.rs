//! What each event does to a run's state. Starting, resuming and reporting are this one fold.

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::Verdict;

use super::call::{Attempts, Call, Outcome, Reply};
use super::candidate::Candidate;
use super::event::{CandidateResult, Entry, Event, Proposal, Start, Topic, Turn};
use super::state::State;
use crate::model::Usage;
use crate::settings::Settings;

impl State {
    pub(super) fn fold(events: Vec<Entry>) -> Result<Self> {
        let mut events = events.into_iter();
        let Some(Entry { event: Event::Started { settings, brief, .. }, .. }) = events.next() else {
            bail!("it does not begin with the run's start")
        };
        let Start { brief, inherited } = *brief;
        let mut state = Self { service: settings.service(), settings, brief, inherited, ..Self::default() };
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
            Event::Settings(settings) => self.change_settings(settings),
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
            Event::Unanswered { call, billed, usage, most_output_tokens } => {
                self.call(call)?.attempts.end(billed, usage, most_output_tokens)
            }
            Event::Replied { call, reply, author, usage, defect } => {
                let counts = self.settings.service().is_some();
                let call = self.call(call)?;
                // A reply can wait in its spool while the provider is changed.
                let metered = call.attempts.is_open() && (counts || usage != Usage::default());
                if metered {
                    call.attempts.end(true, usage, None);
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
            Event::Baselines(baselines) => self.baselines = Some(*baselines),
            Event::Proposed(proposal) => self.add_candidate(proposal)?,
            Event::Answered { call, answer } => self.call(call)?.outcome = Some(Outcome::Answered(answer)),
            Event::Stopped { call, reason } => {
                self.call(call)?.outcome = Some(Outcome::Stopped);
                // While another proposer or another language has ideas, the search goes on.
                let stopped = |(call, _): &(usize, Turn)| self.calls[*call].outcome == Some(Outcome::Stopped);
                let is_spent = self.languages().iter().all(|language| self.has_stopped_in(language));
                self.stop = (is_spent && self.last_turns().values().all(stopped)).then_some(reason);
            }
            Event::Evaluated { candidate, result } => self.set_result(candidate, *result)?,
            Event::Concluded(conclusion) => self.conclusion = Some(*conclusion),
            Event::Refuted(refutation) => {
                self.candidates.get_mut(refutation.candidate).context("no such candidate")?.refute(refutation)
            }
        }
        Ok(())
    }

    fn call(&mut self, call: usize) -> Result<&mut Call> {
        self.calls.get_mut(call).context("no such call")
    }

    fn change_settings(&mut self, settings: Settings) {
        // A higher limit, a new hint or another language is a request for more, even of a model that had stopped.
        if settings.max_iterations > self.settings.max_iterations
            || settings.hint != self.settings.hint
            || settings.language != self.settings.language
        {
            self.stop = None;
        }
        self.service = settings.service().or(self.service);
        self.settings = settings;
    }

    fn add_candidate(&mut self, proposal: Proposal) -> Result<()> {
        let known = proposal.parent.is_none_or(|parent| parent < proposal.candidate);
        ensure!(
            proposal.candidate == self.candidates.len() && known && self.frozen.is_some(),
            "candidate {} is out of order",
            proposal.candidate
        );
        if let Some(call) = proposal.call {
            self.call(call)?.outcome = Some(Outcome::Proposed(proposal.candidate));
        }
        self.candidates.push(Candidate {
            proposal,
            result: None,
            gain: None,
            first_evaluated: None,
            refuted: None,
        });
        Ok(())
    }

    fn set_result(&mut self, candidate: usize, result: CandidateResult) -> Result<()> {
        let was_best = self.best == Some(candidate);
        self.best =
            if result.promoted { Some(candidate) } else { self.best.filter(|best| *best != candidate) };
        let candidate = self.candidates.get_mut(candidate).context("no such candidate")?;
        if candidate.result.is_none() && result.evaluation.verdict == Verdict::Correct {
            candidate.gain =
                Some(result.challenge.filter(|_| result.promoted).map_or(1.0, |lead| lead.speedup));
        }
        if was_best {
            let is_refuted = candidate.refuted.is_some() || result.evaluation.fails_a_probe();
            candidate.refuted = result.evaluation.reason.clone().filter(|_| is_refuted);
        }
        if result.promoted {
            self.timeline.note_best(candidate.proposal.candidate);
        }
        candidate.first_evaluated.get_or_insert(self.timeline.now);
        candidate.result = Some(result);
        Ok(())
    }
}
