//! The loop's side of a call: the question, the wait, and the journal's record of the reply.

use anyhow::{Context, Result};

use super::calls::{self, Errand, Flights};
use super::{Model, Progress, Search, digest};
use crate::model::{Answer, BadRequest, Reply};
use crate::run::{Event, Topic};
use crate::settings::ProviderKind;
use crate::workload::draft;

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
        let (errand, settings) = (Errand::new(self.run, call, self.model()?)?, &self.run.state().settings);
        if settings.parallel > 1 && settings.provider != Some(ProviderKind::Manual) {
            return flights.start(call, errand, &self.lab.cancel).map(|()| Progress::UnderWay);
        }
        self.lab.rest();
        let answer = errand.run(&self.lab.cancel, &|news| self.lab.say(news));
        self.receive(call, answer)
    }

    pub(super) fn receive(&mut self, call: usize, answer: Result<Answer>) -> Result<Progress> {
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
