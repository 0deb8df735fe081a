//! The loop: propose, evaluate, feed back, repair, keep the best.
//!
//! [`step::next`] is a pure function from a run's state to what is due. [`Search`] carries that out and
//! records each result, so a run can stop at any point and go on from its journal.

mod asking;
mod bandit;
mod calls;
mod digest;
mod experience;
mod language;
mod limits;
mod plan;
mod read;
mod request;
mod stall;
mod step;
mod supply;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use kopt_harness::support::cancel;

pub(crate) use digest::briefing;
pub(crate) use limits::exhausted;
pub(super) use request::tidy;

use super::{Engine, draft};
use crate::journal::{Event, Proposal, State, Termination, Topic};
use crate::model::{self, Model};
use crate::prompts::reply::headline;
use crate::report::{Status, as_edit, new_edit};
use crate::settings::ProviderKind;
use calls::Calls;
use experience::Experience;
use request::spool_of;
use step::Action;
use supply::Supplied;

/// Is told how a run stands, and says if a budget that it shares with others is spent.
pub(crate) type SharedLimit<'a> = &'a dyn Fn(&State) -> Option<Termination>;

/// Why a run is over, if it is and has a winner.
pub(crate) fn finished(state: &State, shared: Option<Termination>) -> Option<Termination> {
    let limit = limits::reached(state, Duration::ZERO).or(shared).or(limits::out_of_calls(state));
    let is_over =
        state.conclusion().is_some() && step::next(state, limit, &|_| true).is_ok_and(|due| due.is_empty());
    is_over.then(|| termination(state, limit))
}

fn termination(state: &State, limit: Option<Termination>) -> Termination {
    state.stop.as_ref().map(|_| Termination::AgentStop).or(limit).unwrap_or(Termination::IterationLimit)
}

pub(super) struct Search<'a> {
    engine: &'a mut Engine,
    model: Option<Model>,
    experience: Option<Experience>,
    shared_limit: SharedLimit<'a>,
    calls: Calls,
}

/// What came of an action.
enum Progress {
    Made,
    UnderWay,
    /// Someone has yet to answer the prompt in this file.
    Pending(PathBuf),
}

impl<'a> Search<'a> {
    pub(super) fn new(engine: &'a mut Engine, shared_limit: SharedLimit<'a>) -> Result<Self> {
        let (run, settings, env) = (&engine.run, &engine.lease.settings, &engine.context.env);
        let model = model::build(settings, env, &run.dir)?;
        let experience = Experience::of(run, env, engine.options.all_lessons).filter(|_| !settings.no_memory);
        Ok(Self { engine, model, experience, shared_limit, calls: Calls::default() })
    }

    pub(super) async fn drive(&mut self) -> Result<Status> {
        let status = self.work().await;
        self.engine.lease.release();
        // Whatever went wrong, the other calls are paid for.
        self.see_out().await;
        self.explain_bound();
        status
    }

    async fn work(&mut self) -> Result<Status> {
        let (start, cancel) = (Instant::now(), self.engine.lease.slot.cancel.clone());
        loop {
            while let Some((call, answer)) = self.calls.ended() {
                self.receive(call, answer)?;
            }
            let run = &self.engine.run;
            if let Some(edit) = new_edit(run)? {
                self.engine.record(&Event::Proposed(as_edit(run, run.proposal(&edit)?)))?;
            }
            let (run, state) = (&self.engine.run, self.engine.run.state());
            if self.engine.options.draft_only
                && (state.frozen.is_some() || state.brief.without_kernel().is_some())
            {
                return Ok(Status::Drafted);
            }
            let limit = limits::reached(state, start.elapsed()).or((self.shared_limit)(state));
            let may_send = limit.is_none() || state.settings.provider == Some(ProviderKind::Manual);
            let limit = limit.or(limits::out_of_calls(state));
            let paid_for = |call| may_send || self.calls.has(call) || spool_of(run, call).exists();
            let actions = step::next(state, limit, &paid_for)?;
            if actions.is_empty() {
                return Ok(Status::Complete(termination(state, limit)));
            }
            let (due, mut under_way, mut waiting) = (actions.len(), 0, Vec::new());
            for action in actions {
                cancel::check(&cancel)?;
                match self.perform(action).await {
                    Ok(Progress::Made) => {}
                    Ok(Progress::UnderWay) => under_way += 1,
                    Ok(Progress::Pending(file)) => waiting.push(file),
                    Err(error) => self.engine.lease.recover(error).await?,
                }
            }
            if waiting.len() == due {
                return Ok(Status::Waiting(waiting));
            }
            if under_way == due {
                self.engine.lease.release();
                if let Some((call, answer)) = cancel::unless_cancelled(&cancel, self.calls.next()).await? {
                    self.receive(call, answer)?;
                }
            }
        }
    }

    async fn perform(&mut self, action: Action) -> Result<Progress> {
        // A worker that was started again may be on another card, and then other things are due.
        let needs_device = matches!(
            action,
            Action::Freeze | Action::MeasureBaselines | Action::Evaluate(_) | Action::Conclude
        );
        if needs_device && self.engine.attach().await? {
            return Ok(Progress::Made);
        }
        let Engine { run, lease, context, .. } = self.engine;
        let event = match action {
            // Another that fell due with it took the last call.
            Action::Ask(_) if limits::out_of_calls(run.state()).is_some() => return Ok(Progress::Made),
            Action::Propose { iteration, proposer } => {
                let turn = plan::turn(run.state(), self.experience.as_ref(), iteration, proposer);
                self.ask(Topic::Kernel(turn))?
            }
            Action::Ask(topic) => self.ask(topic)?,
            Action::Await(call) => return self.fetch(call).await,
            Action::Read(call) => read::read(run, call)?,
            Action::Freeze => draft::freeze(run, lease, context).await?,
            Action::Supply(Supplied { iteration, source, origin, untuned }) => {
                let (state, proposal) = (run.state(), run.proposal(&source)?);
                let is_initial = iteration == 0 && !state.brief.library.contains(&source);
                let change = if is_initial { "Initial implementation".into() } else { headline(&source) };
                let attempt = if iteration == 0 { proposal.candidate as u32 } else { 0 };
                Event::Proposed(Proposal { iteration, attempt, origin, change, untuned, ..proposal })
            }
            Action::Inherit(proposal) => Event::Proposed(proposal),
            Action::MeasureBaselines => {
                context.reporter.step("measuring the GPU's ceilings and the baseline");
                self.engine.measure_baselines().await?
            }
            Action::Evaluate(candidate) => return self.evaluate(candidate).await,
            Action::Stall { from_iteration } => return self.stall(from_iteration),
            Action::Conclude => {
                context.reporter.step("measuring the best kernel afresh");
                self.engine.conclude().await?
            }
        };
        self.record(&event)
    }

    fn record(&mut self, event: &Event) -> Result<Progress> {
        self.engine.record(event).map(|()| Progress::Made)
    }

    async fn evaluate(&mut self, number: usize) -> Result<Progress> {
        let engine = &mut *self.engine;
        let candidate = &engine.run.state().candidates[number];
        let is_new = candidate.result.is_none();
        engine.context.reporter.step(&format!("evaluating candidate {}", candidate.label()));
        let event = engine.evaluate(number).await?;
        // Measuring again on a new card is no progress, or a kernel that ends its job would do so for ever.
        engine.lease.losses = if is_new { 0 } else { engine.lease.losses };
        engine.record(&event)?;
        let (state, store) = (engine.run.state(), self.experience.as_ref().filter(|_| is_new));
        if let Some(Err(error)) =
            store.and_then(|store| Some(store.add(&store.entry(state, &state.candidates[number])?)))
        {
            engine.context.reporter.note(&format!("{error:#}"));
        }
        Ok(Progress::Made)
    }
}
