//! The loop: propose, evaluate, feed back, repair, keep the best.
//!
//! [`step::next`] is a pure function from a run's state to what is due. [`Search`] carries that out and
//! records each result, so a run can stop at any point and go on from its journal.

mod asking;
mod bandit;
mod calls;
mod digest;
mod experience;
mod flights;
mod limits;
mod plan;
mod read;
mod stall;
mod step;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kopt_harness::worker::Update;

pub(crate) use calls::tidy;
pub(crate) use digest::briefing;
pub(crate) use experience::Experience;
pub(crate) use limits::exhausted;

use crate::engine::draft;
use crate::journal::{Event, Proposal, Run, State, Termination, Topic};
use crate::model::Provider;
use crate::pool::WorkerLease;
use crate::prompts::reply::headline;
use crate::report::{as_edit, new_edit};
use crate::settings::ProviderKind;
use calls::spool_of;
use flights::Flights;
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

/// Is told how a run stands, and says if a budget that it shares with others is spent.
pub(crate) type SharedLimit<'a> = &'a dyn Fn(&State) -> Option<Termination>;

/// Why a run is over, if it is and has a winner.
pub(crate) fn finished(state: &State, shared: Option<Termination>) -> Option<Termination> {
    let limit = limits::reached(state, Duration::ZERO).or(shared);
    let is_over =
        state.conclusion().is_some() && step::next(state, limit, &|_| true).is_ok_and(|due| due.is_empty());
    is_over.then(|| termination(state, limit))
}

fn termination(state: &State, limit: Option<Termination>) -> Termination {
    state.stop.as_ref().map(|_| Termination::AgentStop).or(limit).unwrap_or(Termination::IterationLimit)
}

pub(crate) struct Search<'a> {
    pub run: &'a mut Run,
    pub lab: &'a mut WorkerLease,
    pub model: Option<Model>,
    pub experience: Option<Experience>,
    pub draft_only: bool,
    pub shared_limit: SharedLimit<'a>,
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
        self.lab.rest();
        // Whatever went wrong, the other calls are paid for.
        self.see_out(&mut flights);
        ending
    }

    fn work(&mut self, flights: &mut Flights) -> Result<Ending> {
        let (start, mut idle) = (Instant::now(), false);
        loop {
            while let Some((call, answer)) =
                flights.land(std::mem::take(&mut idle), &|news| self.lab.say(news))
            {
                self.receive(call, answer, flights)?;
            }
            if let Some(edit) = new_edit(self.run)? {
                self.record(&Event::Proposed(as_edit(self.run.state(), self.run.proposal(&edit)?)))?;
            }
            let state = self.run.state();
            if self.draft_only && state.frozen.is_some() {
                return Ok(Ending::Drafted);
            }
            let limit = limits::reached(state, start.elapsed()).or((self.shared_limit)(state));
            let by_hand = state.settings.provider == Some(ProviderKind::Manual);
            let paid_for = |call| by_hand || flights.has(call) || spool_of(self.run, call).exists();
            let actions = step::next(state, limit, &paid_for)?;
            if actions.is_empty() {
                return Ok(Ending::Finished(termination(state, limit)));
            }
            let (due, mut under_way, mut waiting) = (actions.len(), 0, Vec::new());
            for action in actions {
                self.lab.cancel.check()?;
                match self.perform(action, flights) {
                    Ok(Progress::Made) => {}
                    Ok(Progress::UnderWay) => under_way += 1,
                    Ok(Progress::Pending(file)) => waiting.push(file),
                    Err(error) => self.lab.recover(error)?,
                }
            }
            if waiting.len() == due {
                return Ok(Ending::Waiting(waiting));
            }
            idle = under_way == due;
            if idle {
                self.lab.rest();
            }
        }
    }

    fn step(&self, text: String) {
        self.lab.say(Update::Step(text));
    }

    fn perform(&mut self, action: Action, flights: &mut Flights) -> Result<Progress> {
        // A worker that was started again may be on another card, and then other things are due.
        let needs_device =
            matches!(action, Action::Freeze | Action::Gauge | Action::Evaluate(_) | Action::Conclude);
        if needs_device && self.run.attach(self.lab)? {
            return Ok(Progress::Made);
        }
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
            Action::Freeze => draft::freeze(self.run, self.lab)?,
            Action::Supply { iteration, source, origin } => {
                let change = if iteration == 0 { "Initial implementation".into() } else { headline(&source) };
                Event::Proposed(Proposal { iteration, origin, change, ..self.run.proposal(&source)? })
            }
            Action::Inherit(proposal) => Event::Proposed(proposal),
            Action::Gauge => {
                self.step("measuring the GPU's ceilings and the baseline".into());
                self.run.gauge(self.lab)?
            }
            Action::Evaluate(candidate) => return self.evaluate(candidate),
            Action::Stall { from_iteration } => return self.stall(from_iteration),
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
        // Measuring again on a new card is no progress, or a kernel that ends its job would do so for ever.
        self.lab.losses = if is_new { 0 } else { self.lab.losses };
        self.record(&event)?;
        let (state, store) = (self.run.state(), self.experience.as_ref().filter(|_| is_new));
        if let Some(Err(error)) =
            store.and_then(|store| Some(store.add(&store.entry(state, &state.candidates[number])?)))
        {
            self.lab.say(Update::Notice(format!("{error:#}")));
        }
        Ok(Progress::Made)
    }
}
