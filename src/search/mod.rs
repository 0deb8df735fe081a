//! The loop: propose, evaluate, feed back, repair, keep the best.
//!
//! [`step::next`] is a pure function from a run's state to what is due. [`Search`] carries that out and
//! records each result, so a run can stop at any point and go on from its journal.

mod bandit;
mod calls;
mod digest;
mod experience;
mod limits;
mod plan;
mod read;
mod step;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use kopt_harness::worker::News;

pub(crate) use calls::spool_of;
pub(crate) use digest::briefing;
pub(crate) use experience::Experience;

use crate::model::{Answer, BadRequest, Provider, Reply};
use crate::prompts::reply::headline;
use crate::run::{Event, Lab, Proposal, Run, Termination, Topic};
use crate::settings::ProviderKind;
use crate::workload::draft;
use calls::{Errand, Flights};
use experience::Entry;
use step::Action;

/// Why a search returned.
#[derive(Debug)]
pub(crate) enum Ending {
    Finished(Termination),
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
    pub experience: Option<Experience>,
    pub draft_only: bool,
    /// Told of each event, once it is recorded.
    pub observer: &'a mut dyn FnMut(&Run, &Event) -> Result<()>,
}

/// What came of an action.
enum Progress {
    Made,
    UnderWay,
    /// Someone has yet to answer the prompt in this file.
    Pending(PathBuf),
}

impl Search<'_> {
    pub(crate) fn drive(&mut self) -> Result<Ending> {
        let mut flights = Flights::new();
        let ending = self.work(&mut flights);
        // Whatever went wrong, the other calls are paid for. Their replies wait in their spools.
        while flights.land(true, &|news| self.lab.say(news)).is_some() {}
        ending
    }

    fn work(&mut self, flights: &mut Flights) -> Result<Ending> {
        let (start, mut idle) = (Instant::now(), false);
        loop {
            while let Some((call, answer)) =
                flights.land(std::mem::take(&mut idle), &|news| self.lab.say(news))
            {
                self.receive(call, answer)?;
            }
            let state = self.run.state();
            if self.draft_only && state.frozen.is_some() {
                return Ok(Ending::Drafted);
            }
            let limit = limits::reached(state, start.elapsed());
            let by_hand = state.settings.provider == Some(ProviderKind::Manual);
            let paid_for = |call| by_hand || flights.has(call) || spool_of(self.run, call).exists();
            let actions = step::next(state, limit, &paid_for)?;
            if actions.is_empty() {
                let stopped = state.stop.as_ref().map(|_| Termination::AgentStop);
                return Ok(Ending::Finished(stopped.or(limit).unwrap_or(Termination::IterationLimit)));
            }
            let (due, mut under_way, mut waiting) = (actions.len(), 0, Vec::new());
            for action in actions {
                self.lab.cancel.check()?;
                match self.perform(action, flights)? {
                    Progress::Made => {}
                    Progress::UnderWay => under_way += 1,
                    Progress::Pending(file) => waiting.push(file),
                }
            }
            if waiting.len() == due {
                return Ok(Ending::Waiting(waiting));
            }
            idle = under_way == due;
        }
    }

    fn step(&self, text: String) {
        self.lab.say(News::Step(text));
    }

    fn perform(&mut self, action: Action, flights: &mut Flights) -> Result<Progress> {
        let event = match action {
            Action::Propose { iteration, proposer } => self.ask(Topic::Kernel(plan::turn(
                self.run.state(),
                self.experience.as_ref(),
                iteration,
                proposer,
            )))?,
            Action::Ask(topic) => self.ask(topic)?,
            Action::Await(call) => return self.fetch(call, flights),
            Action::Read(call) => read::read(self.run, call)?,
            Action::Freeze => {
                self.run.attach(self.lab)?;
                draft::freeze(self.run, self.lab)?
            }
            Action::Supply { iteration, source, origin } => {
                let change = if iteration == 0 { "Initial implementation".into() } else { headline(&source) };
                Event::Proposed(Proposal { iteration, origin, change, ..self.run.proposal(&source)? })
            }
            Action::Gauge => {
                self.step("measuring the GPU's ceilings and the baseline".into());
                self.run.gauge(self.lab)?
            }
            Action::Evaluate(candidate) => return self.evaluate(candidate),
            Action::Conclude => {
                self.step("measuring the best kernel afresh".into());
                self.run.conclude(self.lab)?
            }
        };
        self.record(&event)
    }

    fn record(&mut self, event: &Event) -> Result<Progress> {
        self.run.record(event)?;
        (self.observer)(self.run, event).map(|()| Progress::Made)
    }

    fn evaluate(&mut self, number: usize) -> Result<Progress> {
        let candidate = &self.run.state().candidates[number];
        let is_new = candidate.result.is_none();
        self.step(format!("evaluating candidate {}", candidate.label()));
        let event = self.run.evaluate(self.lab, number)?;
        self.record(&event)?;
        let (state, store) = (self.run.state(), self.experience.as_ref().filter(|_| is_new));
        if let Some(Err(error)) =
            store.and_then(|store| Some(store.add(&Entry::of(state, &state.candidates[number])?)))
        {
            self.lab.say(News::Notice(format!("{error:#}")));
        }
        Ok(Progress::Made)
    }

    fn ask(&self, topic: Topic) -> Result<Event> {
        let question = match topic {
            Topic::Draft(part) => draft::question(self.run, part)?,
            Topic::Research => digest::research(self.run)?,
            Topic::Kernel(turn) => digest::question(self.run, turn, self.experience.as_ref())?,
        };
        let prompt = self.run.store(&format!("{}{}", question.prefix, question.body))?;
        Ok(Event::Asked {
            call: self.run.state().calls.len(),
            topic,
            prompt,
            prefix_bytes: question.prefix.len(),
        })
    }

    fn model(&self) -> Result<&Model> {
        self.model.as_ref().context("the run is waiting for a model\nhelp: resume it with --provider")
    }

    fn fetch(&mut self, call: usize, flights: &mut Flights) -> Result<Progress> {
        if flights.has(call) {
            return Ok(Progress::UnderWay);
        }
        if let Some((author, reply)) = calls::spooled(self.run, call) {
            return self.keep(call, author, reply);
        }
        let (errand, settings) = (Errand::new(self.run, call, self.model()?)?, &self.run.state().settings);
        if settings.parallel > 1 && settings.provider != Some(ProviderKind::Manual) {
            return flights.start(call, errand, &self.lab.cancel).map(|()| Progress::UnderWay);
        }
        let answer = errand.run(&self.lab.cancel, &|news| self.lab.say(news));
        self.receive(call, answer)
    }

    fn receive(&mut self, call: usize, answer: Result<Answer>) -> Result<Progress> {
        match answer {
            Ok(Answer::Reply(reply)) => self.keep(call, self.model()?.author.clone(), reply),
            Ok(Answer::Pending(file)) => Ok(Progress::Pending(file)),
            // The search can do without research, if the server has no search to offer.
            Err(error)
                if self.run.state().calls[call].topic == Topic::Research && error.is::<BadRequest>() =>
            {
                self.record(&Event::Refused { call, reason: format!("{error:#}") })
            }
            Err(error) => Err(error),
        }
    }

    /// Records a reply before anything is made of it.
    fn keep(&mut self, call: usize, author: String, reply: Reply) -> Result<Progress> {
        let event = Event::Replied {
            call,
            reply: self.run.store(&reply.text)?,
            author,
            usage: reply.usage,
            defect: reply.defect,
        };
        self.run.record(&event)?;
        self.model()?.provider.settle(&self.run.state().call_id(call));
        let _ = std::fs::remove_file(calls::spool_of(self.run, call));
        (self.observer)(self.run, &event).map(|()| Progress::Made)
    }
}
