//! The loop's side of a call: the question, the wait, and the journal's record of the reply.

use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use kopt_harness::worker::Update;

use super::calls::{self, Errand};
use super::flights::Flights;
use super::{Model, Progress, Search, digest, exhausted, stall};
use crate::engine::draft;
use crate::journal::{Event, Topic};
use crate::model::{Answer, NoReply, Reply};
use crate::settings::ProviderKind;

impl Search<'_> {
    pub(super) fn ask(&self, topic: Topic) -> Result<Event> {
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

    pub(super) fn fetch(&mut self, call: usize, flights: &mut Flights) -> Result<Progress> {
        if flights.has(call) {
            return Ok(Progress::UnderWay);
        }
        if let Some((author, reply)) = calls::spooled(self.run, call) {
            return self.keep(call, author, reply);
        }
        let Some(failures) = flights.due(call) else { return Ok(Progress::UnderWay) };
        let (state, mut errand) = (self.run.state(), Errand::new(self.run, call, self.model()?, failures)?);
        let is_parallel =
            state.settings.parallel > 1 && state.settings.provider != Some(ProviderKind::Manual);
        if let Some(terms) = errand.terms() {
            // A call that fell due together with this one may have used up the budget since.
            if exhausted(&state.settings, state.spending(), Duration::ZERO)
                .or((self.shared_limit)(state))
                .is_some()
            {
                return Ok(Progress::Made);
            }
            self.record(&Event::Sent { call, terms: Some(terms) })?;
        }
        if is_parallel {
            return flights.start(call, errand, &self.lab.cancel).map(|()| Progress::UnderWay);
        }
        self.lab.rest();
        let answer = errand.run(&self.lab.cancel, &|news| self.lab.say(news));
        self.receive(call, answer, flights)
    }

    pub(super) fn receive(
        &mut self,
        call: usize,
        answer: Result<Answer>,
        flights: &mut Flights,
    ) -> Result<Progress> {
        let error = match answer {
            Ok(Answer::Reply(reply)) => return self.keep(call, self.model()?.author.clone(), reply),
            Ok(Answer::Pending(file)) => return Ok(Progress::Pending(file)),
            Err(error) => error,
        };
        self.write_off(call, &error)?;
        match error.downcast_ref() {
            Some(NoReply { retry_after: Some(wait), .. }) => {
                self.lab.say(Update::Notice(error.to_string()));
                flights.retry(call, *wait);
                Ok(Progress::Made)
            }
            // The search can do without research, if the server has no search to offer.
            Some(NoReply { is_rejection: true, .. })
                if self.run.state().calls[call].topic == Topic::Research =>
            {
                self.record(&Event::Refused { call, reason: format!("{error:#}") })
            }
            _ => Err(error),
        }
    }

    /// Records a request that gave no reply. One that was interrupted may have been billed for anything.
    fn write_off(&mut self, call: usize, error: &Error) -> Result<()> {
        if self.run.state().settings.api().is_some() {
            let (billed, usage) = error
                .downcast_ref::<NoReply>()
                .map_or((true, Default::default()), |failure| (failure.billed, failure.usage));
            self.record(&Event::Unanswered { call, billed, usage })?;
        }
        Ok(())
    }

    /// Waits for the calls that are under way. What cannot be recorded stays in its spool, or counts as lost.
    pub(super) fn see_out(&mut self, flights: &mut Flights) {
        while !flights.is_empty() {
            if let Some((call, answer)) = flights.land(true, &|news| self.lab.say(news)) {
                let _ = match answer {
                    Err(error) => self.write_off(call, &error),
                    answer => self.receive(call, answer, flights).map(drop),
                };
            }
        }
    }

    pub(super) fn stall(&mut self, from_iteration: u32) -> Result<Progress> {
        let why = stall::explain(self.run, from_iteration)?;
        self.record(&Event::Stalled { from_iteration })?;
        bail!(why)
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
        calls::tidy(self.run, call);
        (self.observer)(self.run, &event).map(|()| Progress::Made)
    }
}
