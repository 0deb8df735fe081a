//! Serves the runner during a job, and keeps its deadlines.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tracing::debug_span;
use tracing::span::EnteredSpan;

use super::health::{Health, Reading};
use super::runner::Runner;
use super::state::Supervisor;
use super::{nsight, sanitizer};
use crate::check::Replay;
use crate::evaluate::Spent;
use crate::exec::{Stage, Subject};
use crate::spec::{Check, CheckRecord, Fault, Outcome, Tuned, Verdict};
use crate::worker::protocol::{Answer, FromRunner, ToRunner, Update};
use crate::worker::runner::ReplayRequest;

/// For the runner's own work, such as filling tensors, which no kernel can stretch.
const HOUSEKEEPING_LIMIT: Duration = Duration::from_secs(3600);

/// Where a job stood when it last spoke.
#[derive(Default)]
pub(super) struct JobState {
    pub(super) check: Check,
    pub(super) stage: Option<Stage>,
    pub(super) warnings: Vec<String>,
    pub(super) tuned: Tuned,
    pub(super) spent: Spent,
    pub(super) killed: bool,
    /// For a job whose result may be kept: the card's state at the start and the end of every stage.
    pub(super) readings: Option<Vec<Option<Reading>>>,
    /// Of the check under way.
    span: Option<EnteredSpan>,
}

impl Supervisor<'_> {
    /// Serves the runner until its job ends. It comes back unless it died or had to be killed.
    pub(super) fn follow(
        &mut self,
        mut runner: Runner,
        state: &mut JobState,
        shorter_limit: Option<f64>,
    ) -> Result<(Option<Runner>, Outcome<Answer>)> {
        loop {
            let seconds = |stage: &Stage| {
                let shorter =
                    shorter_limit.filter(|_| stage.subject == Subject::Candidate).unwrap_or(f64::MAX);
                Duration::try_from_secs_f64(self.options.timeout_seconds.min(shorter) * stage.time_factor)
                    .ok()
            };
            let limit = state.stage.as_ref().and_then(seconds).unwrap_or(HOUSEKEEPING_LIMIT);
            let (verdict, what) = match runner.next_line(limit).map(|line| serde_json::from_slice(&line)) {
                Ok(Ok(FromRunner::Done(result))) => return Ok((Some(runner), result)),
                Ok(Ok(message)) => {
                    self.serve(message, &mut runner, state, limit)?;
                    continue;
                }
                Err(RecvTimeoutError::Timeout) => (
                    Verdict::Timeout,
                    format!(
                        "still running after {:.0} s\nhelp: look for an endless loop or a wait that cannot end; --timeout raises the limit",
                        limit.as_secs_f64()
                    ),
                ),
                _ => {
                    state.killed = runner.was_killed();
                    (Verdict::Crashed, format!("the process that ran it died {}", runner.describe_exit()))
                }
            };
            return match &state.stage {
                Some(stage) => Ok((None, Err(Fault::kernel(verdict, what).at(&stage.place)))),
                None => Err(anyhow!(
                    "the worker failed outside any kernel: {what}\nhelp: if memory ran out, use smaller cases"
                )),
            };
        }
    }

    fn serve(
        &mut self,
        message: FromRunner,
        runner: &mut Runner,
        state: &mut JobState,
        limit: Duration,
    ) -> Result<()> {
        match message {
            FromRunner::Begin(check) => {
                // The last one closes first, or it would be the parent of this one.
                drop(state.span.take());
                (state.check, state.span) = (check, Some(debug_span!("check", name = %check).entered()));
                (self.report)(Update::Step(check.to_string()));
            }
            FromRunner::Waited(time) => self.waited += time,
            FromRunner::Using(tuned) => state.tuned = tuned,
            FromRunner::Watch(stage) => {
                if let Some(readings) = &mut state.readings {
                    readings.push(self.read_health());
                }
                let just_timed = stage.is_none() && state.check == Check::Timing;
                let is_due = just_timed && self.health.as_ref().is_some_and(Health::is_due);
                for warning in is_due.then(|| self.read_health()).flatten().iter().flat_map(Reading::warnings)
                {
                    if !state.warnings.contains(&warning) {
                        state.warnings.push(warning);
                    }
                }
                state.stage = stage;
            }
            FromRunner::Compile(units) => {
                let start = Instant::now();
                let images = self.compiler.compile(&units);
                state.spent.compile += start.elapsed().as_secs_f64();
                runner.tell(&ToRunner::Compiled(images));
            }
            FromRunner::Sanitize(replay) => {
                let start = Instant::now();
                runner.tell(&ToRunner::Sanitized(self.sanitize(*replay, state)));
                state.spent.sanitizer += start.elapsed().as_secs_f64();
            }
            FromRunner::Torch(request) => {
                let answer = self.interpreter.carry_out(&request);
                self.lock.iter_mut().for_each(|lock| lock.set_python(self.interpreter.is_running()));
                runner.tell(&ToRunner::TorchAnswered(answer))
            }
            FromRunner::Interpret(request) => {
                let answer = self.triton.ask(self.compiler.triton_installation()?, &request, limit);
                runner.tell(&ToRunner::Interpreted(answer));
            }
            FromRunner::Started { .. } | FromRunner::Done(_) => {}
        }
        Ok(())
    }

    fn replay_request(&self, replay: Replay) -> Outcome<ReplayRequest> {
        let images = self.compiler.compile(&replay.units)?;
        Ok(ReplayRequest { gpu: self.gpu.unwrap_or(0), blobs: self.blobs.clone(), replay, images })
    }

    pub(super) fn profile(&self, replay: Replay) -> Result<Answer> {
        let _span = debug_span!("nsight").entered();
        (self.report)(Update::Step("Nsight Compute".into()));
        let request =
            self.replay_request(replay).map_err(|fault| anyhow!("cannot compile it again: {fault:?}"))?;
        let limit = Duration::from_secs_f64((6.0 * self.options.timeout_seconds).max(60.0));
        Ok(Answer::Profiled(nsight::profile(&request, limit)))
    }

    fn sanitize(&self, replay: Replay, state: &mut JobState) -> Outcome<Vec<CheckRecord>> {
        let _span = debug_span!("sanitizer").entered();
        (self.report)(Update::Step("compute-sanitizer".into()));
        let request = self.replay_request(replay)?;
        let limit = Duration::from_secs_f64(self.options.timeout_seconds.max(30.0));
        sanitizer::check(&request, limit)?.map_err(|failure| {
            (state.check, state.tuned) = (failure.check, failure.tuned);
            failure.rejection.into()
        })
    }
}
