//! The loop: propose, evaluate, feed back, repair, keep the best.
//!
//! [`step::next`] is a pure function from a run's state to what is due. [`Search`] carries that out and
//! records each result, so a run can stop at any point and go on from its journal.

mod digest;
mod step;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use kopt_harness::worker::News;

use crate::model::{self, Answer, Prompt, Provider};
use crate::prompts::reply::{Move, Reply, headline};
use crate::run::{Event, Lab, Proposal, Run, Topic};
use crate::workload::{Origin, draft};
use step::Action;

/// Why a search returned.
#[derive(Debug)]
pub(crate) enum Ending {
    Finished,
    Drafted,
    /// For replies to the prompts in these files.
    Waiting(Vec<PathBuf>),
}

pub(crate) struct Model {
    pub provider: Arc<dyn Provider>,
    /// Who the journal says wrote the replies.
    pub author: String,
}

pub(crate) struct Search<'a> {
    pub run: &'a mut Run,
    pub lab: &'a mut Lab,
    pub model: Option<Model>,
    pub draft_only: bool,
    /// Told of each event, once it is recorded.
    pub observer: &'a mut dyn FnMut(&Run, &Event) -> Result<()>,
}

impl Search<'_> {
    pub(crate) fn drive(&mut self) -> Result<Ending> {
        loop {
            if self.draft_only && self.run.state().frozen.is_some() {
                return Ok(Ending::Drafted);
            }
            let actions = step::next(self.run.state())?;
            if actions.is_empty() {
                return Ok(Ending::Finished);
            }
            let (due, mut waiting) = (actions.len(), Vec::new());
            for action in actions {
                self.lab.cancel.check()?;
                waiting.extend(self.perform(action)?);
            }
            if waiting.len() == due {
                return Ok(Ending::Waiting(waiting));
            }
        }
    }

    fn step(&self, text: String) {
        self.lab.say(News::Step(text));
    }

    /// Returns the prompt's file if the action has to wait for someone's reply.
    fn perform(&mut self, action: Action) -> Result<Option<PathBuf>> {
        let event = match action {
            Action::Ask(topic) => {
                let question = match topic {
                    Topic::Draft(part) => draft::question(self.run, part)?,
                    Topic::Kernel { iteration, attempt, parent } => {
                        digest::question(self.run, iteration, attempt, parent)?
                    }
                };
                let prompt = self.run.store(&format!("{}{}", question.prefix, question.body))?;
                Event::Asked {
                    call: self.run.state().calls.len(),
                    topic,
                    prompt,
                    prefix_bytes: question.prefix.len(),
                }
            }
            Action::Await(call) => return self.fetch(call),
            Action::Read(call) => self.read(call)?,
            Action::Freeze => {
                self.run.attach(self.lab)?;
                draft::freeze(self.run, self.lab)?
            }
            Action::Supply { iteration, source, origin } => {
                let change = if iteration == 0 { "Initial implementation".into() } else { headline(&source) };
                Event::Proposed(Proposal { iteration, origin, change, ..self.proposal(&source)? })
            }
            Action::Gauge => {
                self.step("measuring the GPU's ceilings and the baseline".into());
                self.run.gauge(self.lab)?
            }
            Action::Evaluate(candidate) => {
                self.step(format!("evaluating candidate {}", self.run.state().candidates[candidate].label()));
                self.run.evaluate(self.lab, candidate)?
            }
            Action::Conclude => {
                self.step("measuring the best kernel afresh".into());
                self.run.conclude(self.lab)?
            }
        };
        self.run.record(&event)?;
        (self.observer)(self.run, &event).map(|()| None)
    }

    /// Asks the provider, and records the reply before anything is made of it.
    fn fetch(&mut self, call: usize) -> Result<Option<PathBuf>> {
        let Model { provider, author } =
            self.model.as_ref().context("the run is waiting for a model\nhelp: resume it with --provider")?;
        let (asked, id) = (&self.run.state().calls[call], self.run.state().call_id(call));
        let text = self.run.blobs.text(&asked.prompt)?;
        let (prefix, body) = text.split_at_checked(asked.prefix_bytes).unwrap_or(("", &text));
        let notice = |text: &str| self.lab.say(News::Notice(text.into()));
        let progress = |bytes: usize| self.step(format!("asking for {id}: {bytes} bytes so far"));
        self.step(format!("asking for {id}"));

        let room = self.run.reserve()?;
        let answer = provider.ask(
            &Prompt { id: &id, prefix, body },
            &model::Context { cancel: &self.lab.cancel, notice: &notice, progress: &progress },
        )?;
        drop(room);
        let reply = match answer {
            Answer::Reply(reply) => reply,
            Answer::Pending(file) => return Ok(Some(file)),
        };
        let event = Event::Replied {
            call,
            reply: self.run.store(&reply.text)?,
            author: author.clone(),
            usage: reply.usage,
            defect: reply.defect,
        };
        self.run.record(&event)?;
        provider.settle(&id);
        (self.observer)(self.run, &event).map(|()| None)
    }

    fn read(&self, call: usize) -> Result<Event> {
        let asked = &self.run.state().calls[call];
        let reply = asked.reply.as_ref().context("the call has no reply")?;
        let refused = |reason: String| Ok(Event::Refused { call, reason });
        if let Some(defect) = &reply.defect {
            return refused(defect.clone());
        }
        let text = self.run.blobs.text(&reply.text)?;
        match asked.topic {
            Topic::Draft(part) => match draft::read(self.run, part, &text)? {
                Ok(draft) => Ok(Event::Drafted { call, text: self.run.store(&draft)? }),
                Err(fault) => refused(format!("{fault:#}")),
            },
            Topic::Kernel { iteration, attempt, parent } => {
                match Reply::parse(&text).and_then(|reply| reply.proposal()) {
                    Ok(Move::Kernel { source, change, idea, expectation }) => Ok(Event::Proposed(Proposal {
                        iteration,
                        attempt,
                        parent,
                        call: Some(call),
                        change,
                        idea,
                        expectation,
                        ..self.proposal(&source)?
                    })),
                    Ok(Move::Stop(_)) if self.run.state().best().is_none() => {
                        refused("no kernel is correct yet, so it is too early to stop".into())
                    }
                    Ok(Move::Stop(reason)) => Ok(Event::Stopped { call, reason }),
                    Err(fault) => refused(fault.to_string()),
                }
            }
        }
    }

    /// The next candidate, with only its source filled in.
    fn proposal(&self, source: &str) -> Result<Proposal> {
        let (candidate, source) = (self.run.state().candidates.len(), self.run.store(source)?);
        let (change, idea, expectation) = Default::default();
        Ok(Proposal {
            candidate,
            iteration: 0,
            attempt: 0,
            parent: None,
            call: None,
            origin: Origin::Model,
            source,
            change,
            idea,
            expectation,
        })
    }
}
