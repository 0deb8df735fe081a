//! Takes one run from its request to its winner. Every command that evaluates a kernel goes through [`Engine::open`].

mod ahead;
mod baseline;
mod consent;
mod device_change;
mod draft;
mod evaluate;
mod inherit;
mod one_kernel;
mod own_code;
mod request;
mod resume;
mod search;
mod start;
mod triton;
mod trust;
mod verified;
mod winners;

use anyhow::{Result, anyhow, ensure};
use kopt_harness::support::temp_folder::TempFolder;
use tracing::Instrument;

pub(crate) use consent::own_python;
pub(crate) use draft::OUT_OF_TRIES;
pub(crate) use one_kernel::OneKernel;
pub(crate) use request::{Context, MAX_OUTAGE, NewRun, Reporter, RunOptions, RunRequest, Subject};
pub(crate) use search::{SharedLimit, briefing, exhausted, finished};
pub(crate) use verified::Recorded;
pub(crate) use winners::Winners;

use crate::advice::words;
use crate::journal::{Event, Run, State};
use crate::model;
use crate::pool::WorkerLease;
use crate::report::{Files, NO_WINNER, Status, Summary, rival};
use crate::support::{Cause, Failure, address, bad_input};
use ahead::EvaluationsAhead;
use search::Search;

pub(crate) struct Engine {
    pub run: Run,
    /// Its settings are whole, where the journal's lack what could be a key.
    lease: WorkerLease,
    ahead: Option<EvaluationsAhead>,
    options: RunOptions,
    context: Context,
    files: Files,
    /// The workload's initial kernel, in a run of one other kernel.
    unjudged_initial: Option<String>,
    /// The folder of a run that leaves nothing behind.
    _folder: Option<TempFolder>,
}

/// How a run stands once nothing more is due.
pub(crate) struct Outcome {
    pub status: Status,
    /// Present if the status is failed or interrupted.
    pub cause: Option<Cause>,
    pub summary: Summary,
    /// Whether the run's files are up to date.
    pub written: Result<()>,
}

impl Engine {
    pub(crate) async fn open(request: RunRequest, context: &Context) -> Result<Self, Failure> {
        let RunRequest { subject, given, options } = request;
        let opening = async {
            match subject {
                Subject::New(new) => Self::start(new, &given, options, context).await,
                Subject::Resume(dir) => Self::resume(&dir, &given, options, context).await,
                Subject::Kernel(sources, file) => {
                    Self::for_kernel(sources, &file, &given, options, context).await
                }
            }
        };
        opening.instrument(tracing::info_span!("open")).await
    }

    fn new(run: Run, mut lease: WorkerLease, options: RunOptions, context: &Context) -> Self {
        lease.run = Some(run.dir.clone());
        Self {
            run,
            lease,
            ahead: None,
            options,
            context: context.clone(),
            files: Files::default(),
            unjudged_initial: None,
            _folder: None,
        }
    }

    /// Does all that is due, and brings the run's files up to date.
    pub(crate) async fn advance(&mut self, shared_limit: SharedLimit<'_>) -> Outcome {
        let span = tracing::info_span!("run", dir = %self.run.dir.display());
        let (status, cause) = match self.search(shared_limit).instrument(span.clone()).await {
            Ok(status) => (status, None),
            Err(Failure { cause: Cause::Interrupted, .. }) => (Status::Interrupted, Some(Cause::Interrupted)),
            Err(Failure { cause, error }) => (Status::Failed(self.message_of(&error)), Some(cause)),
        };
        self.ahead = None;
        let (summary, written) =
            tracing::info_span!(parent: &span, "reports").in_scope(|| Files::finish(&self.run, &status));
        Outcome { status, cause, summary, written }
    }

    async fn search(&mut self, shared_limit: SharedLimit<'_>) -> Result<Status, Failure> {
        let (settings, reporter) = (&self.lease.settings, &self.context.reporter);
        if settings.provider.is_none() && !self.options.draft_only {
            return Err(bad_input(anyhow!(model::no_model())));
        }
        let state = self.run.state();
        let lacks_kernel = state.candidates.is_empty()
            && state.inherited.is_empty()
            && state.brief.library.is_empty()
            && state.calls.iter().all(|call| call.reply.is_none())
            && state.brief.without_kernel().is_some();
        if lacks_kernel && !settings.has_model() && !self.options.draft_only && !self.options.for_agent {
            return Err(bad_input(anyhow!(
                "the run has no kernel to start from\n\
                 help: resume it with a model, or give its folder to --workload with --initial-kernel"
            )));
        }
        if settings.nvidia_research && !settings.researches() {
            reporter
                .note("this provider has no web search, so --nvidia-research falls back on kopt's own guide");
        }
        settings.unheeded().for_each(|flag| reporter.note(&format!("this provider ignores {flag}")));
        if settings.has_more_workers() && settings.parallel == 1 && self.run.state().inherited.is_empty() {
            reporter.note(
                "one proposer keeps one worker busy; the others help with --parallel, or in `kopt batch`",
            );
        }
        let status = Search::new(self, shared_limit)?.drive().await?;
        if let Status::Complete(_) = status {
            let winners = Winners::of(
                self.run.state().brief.reference.as_deref(),
                &self.lease.settings,
                &self.context.env,
            );
            if let Some(Err(error)) = winners.map(|winners| winners.keep(&self.run)) {
                self.context.reporter.note(&format!("{error:#}"));
            }
            check_result(self.run.state())?;
        }
        Ok(status)
    }

    /// A command that fails may repeat the credentials that it was given.
    fn message_of(&self, error: &anyhow::Error) -> String {
        let settings = &self.lease.settings;
        let commands = settings.model_command.iter().chain(&settings.worker_command);
        let secrets = self.run.secrets.and(commands.flat_map(|line| address::credentials_in(line)));
        secrets.clean_message(&format!("{error:#}"))
    }

    /// Records an event, and lets the user and the run's files know of it.
    fn record(&mut self, event: &Event) -> Result<()> {
        self.run.record(event)?;
        self.publish(event)
    }

    fn publish(&mut self, event: &Event) -> Result<()> {
        self.context.reporter.event(self.run.state(), event);
        // A kill from here on must not leave a summary whose cost lacks this request.
        if matches!(event, Event::Sent { .. }) {
            self.files.hurry();
        }
        self.files.refresh(&self.run)?.iter().for_each(|notice| self.context.reporter.warn(notice));
        Ok(())
    }
}

/// A search that ran to its end may still have failed.
fn check_result(state: &State) -> Result<()> {
    let (over, lead) =
        rival(state).map(|(over, theirs)| (over, theirs.lead)).ok_or_else(|| anyhow!(NO_WINNER))?;
    let least = state.settings.require_speedup.unwrap_or(0.0);
    ensure!(
        lead.speedup >= least,
        "the speedup over {over} is {}, short of the required {least}×",
        words::ratio(lead)
    );
    Ok(())
}
