//! One workload of a batch: how its run stands, and taking it further.

use std::path::Path;

use kopt_harness::worker::LinkLost;
use serde::Serialize;

use super::Batch;
use super::schedule::Post;
use crate::batch::{Prospect, claim, made_from};
use crate::cli::{Context, Exit, Failure, optimize, resume, session};
use crate::engine::search::finished;
use crate::journal::{Run, State, Termination};
use crate::report::{Files, Status, headline, require_no_edit, warnings};
use crate::settings::WorkerAddress;
use crate::support::refuse_links;

const START_AFRESH: &str = "help: to start it afresh, move that run away, or give another --results-dir";

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Standing {
    /// Not begun, or stopped part of the way.
    #[default]
    Unfinished,
    Waiting,
    Failed,
    Complete,
}

#[derive(Default, Serialize)]
pub(super) struct Member {
    pub workload: String,
    pub status: Standing,
    pub termination: Option<Termination>,
    pub iterations: u32,
    /// The run's headline. Null on the emulator.
    pub speedup: Option<f64>,
    pub over: Option<String>,
    pub best_geometric_mean_ms: Option<f64>,
    pub device: Option<String>,
    pub emulated: bool,
    /// Of the calls over HTTP.
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    pub run_dir: String,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    pub pending_prompts: Vec<String>,
    /// Where it last ran.
    #[serde(skip)]
    pub place: Option<WorkerAddress>,
    /// Whether it has work to do that needs no call.
    #[serde(skip)]
    pub is_begun: bool,
    /// Absent once another iteration is not to be had.
    #[serde(skip)]
    pub prospect: Option<Prospect>,
}

impl Batch<'_> {
    /// Starts no worker. A run counts as complete if the flags ask no more of it.
    pub(super) fn look(&self, number: usize) -> Member {
        let Ok(run) = Run::read(&self.run_dir(&self.items[number].name), self.context.env.secrets()) else {
            return self.member(number);
        };
        let mut state = run.state().clone();
        state.settings.price = self.settings.price.clone().or(state.settings.price);
        let (old, flags) = (&state.settings, &self.args.search);
        let merged = session::merge(old, flags, &self.args.bench, self.context);
        let item = &self.items[number];
        let change = if made_from(&self.home.join(&item.name)).is_some_and(|old| old != item.fingerprint()) {
            Some("is of another workload with this name, or that workload has changed since")
        } else {
            let is_other = merged.as_ref().is_ok_and(|new| new.standards() != old.standards());
            is_other.then_some("was judged under another --precision, --deterministic or limit on resources")
        };
        if let Some(change) = change {
            let error = format!("{} {change}\n{START_AFRESH}", run.dir.display());
            self.context.console.warn(&error);
            // What it spent still counts, and what it found does not.
            let Member { iterations, tokens, cost_usd, .. } = self.describe(number, &state, None);
            let (status, error) = (Standing::Failed, Some(error));
            return Member { status, error, iterations, tokens, cost_usd, ..self.member(number) };
        }
        let asks_more = merged.is_ok_and(|new| {
            (self.budget.is_none() && new.max_iterations > old.max_iterations)
                || new.has_model() != old.has_model()
                || (&new.hint, new.target_speedup, new.ceiling_percent)
                    != (&old.hint, old.target_speedup, old.ceiling_percent)
        });
        let lead = headline(run.state()).map(|(_, lead)| lead.speedup);
        let falls_short = self.settings.require_speedup.or(old.require_speedup) > lead;
        let limit = self.purse.limit();
        self.describe(
            number,
            &state,
            finished(&state, limit)
                .filter(|_| (!asks_more || limit.is_some()) && !falls_short && require_no_edit(&run).is_ok()),
        )
    }

    /// With an empty purse, a run still gets to evaluate what was paid for.
    pub(super) fn is_due(&self, member: &Member) -> bool {
        member.status == Standing::Unfinished && (member.is_begun || self.purse.limit().is_none())
    }

    fn member(&self, number: usize) -> Member {
        let workload = self.items[number].name.clone();
        Member { run_dir: self.run_dir(&workload).display().to_string(), workload, ..Member::default() }
    }

    fn describe(&self, number: usize, state: &State, termination: Option<Termination>) -> Member {
        let (spending, is_timed) = (state.spending(), !state.emulated());
        let (over, speedup) =
            headline(state).filter(|_| is_timed).map(|(over, lead)| (over, lead.speedup)).unzip();
        let may_go_on = termination == Some(Termination::IterationLimit) && state.settings.has_model();

        self.purse.note(number, spending);
        Member {
            status: if termination.is_some() { Standing::Complete } else { Standing::Unfinished },
            termination,
            iterations: state.latest_iteration(),
            speedup,
            over,
            best_geometric_mean_ms: state.conclusion().filter(|_| is_timed).map(|found| found.best.score),
            device: state.machine().map(|machine| machine.device.name.clone()),
            emulated: state.emulated(),
            tokens: state.bill().tokens,
            cost_usd: state.bill().dollars,
            warnings: warnings(state),
            place: Some(state.settings.home()),
            is_begun: state.frozen.is_some(),
            prospect: may_go_on.then(|| Prospect::of(state, 1.0 / self.items.len() as f64)),
            ..self.member(number)
        }
    }

    /// Takes a run to that many iterations, or else as far as the flags say.
    pub(super) fn advance(&self, number: usize, iterations: Option<u32>, post: &Post) -> Member {
        let console = self.context.console.labelled(&self.items[number].name);
        let context = Context {
            console,
            station: Some(post.station.clone()),
            cancel: post.cancel.clone(),
            ..self.context.clone()
        };
        let drive = || self.drive(number, iterations, &post.place, &context);
        // The search starts a lost worker again by itself, but a run that is only being opened does not.
        let member = drive()
            .or_else(|failure| if failure.error.is::<LinkLost>() { drive() } else { Err(failure) })
            .unwrap_or_else(|failure| match failure.exit {
                Exit::Interrupted => self.look(number),
                _ => {
                    let error = Some(context.console.clean_message(&format!("{:#}", failure.error)));
                    Member { status: Standing::Failed, error, prospect: None, ..self.look(number) }
                }
            });
        member.error.iter().for_each(|error| context.console.warn(error));
        member
    }

    fn drive(
        &self,
        number: usize,
        iterations: Option<u32>,
        place: &WorkerAddress,
        context: &Context,
    ) -> Result<Member, Failure> {
        let (item, mut search, mut bench) =
            (&self.items[number], self.args.search.clone(), self.args.bench.clone());
        let (dir, limits) = (self.run_dir(&item.name), &mut search.limits);
        (limits.max_minutes, limits.max_tokens, limits.max_cost) = (None, None, None);
        search.max_iterations = iterations.or(search.max_iterations.filter(|_| self.budget.is_none()));
        (bench.device, bench.worker_command) =
            (place.device.map(Into::into), place.command.iter().cloned().collect());
        for name in ["workload.sha256", "run-001"] {
            refuse_links(&self.home, &format!("{}/{name}", item.name))?;
        }
        let _claim = claim(item, &self.home.join(&item.name), &dir)?;
        let (mut run, mut lab) = if Run::exists(&dir) {
            resume::open(&resume::Args { run: dir, json: false, search, bench }, context)?
        } else {
            search.max_iterations = self.budget.map(|_| 0).or(search.max_iterations);
            let (sources, results_dir) = (item.sources.clone(), dir.parent().map(Path::to_owned));
            optimize::start(
                &mut optimize::Args { sources, search, bench, results_dir, ..Default::default() },
                context,
            )?
        };
        let shared_limit = |state: &State| {
            self.purse.note(number, state.spending());
            self.purse.limit()
        };
        let (status, _) = session::advance(&mut run, &mut lab, &self.args.search, &shared_limit, context)?;
        let (summary, written) = Files::finish(&run, &status);
        let told = warnings(run.state());
        summary
            .warnings
            .iter()
            .filter(|each| !told.contains(each))
            .for_each(|each| context.console.warn(each));
        written?;
        let termination = if let Status::Complete(why) = status { Some(why) } else { None };
        let member = self.describe(number, run.state(), termination);
        let status = match status {
            Status::Waiting(_) => Standing::Waiting,
            Status::Failed(_) => Standing::Failed,
            _ => member.status,
        };
        // With no model, running it again only judges the same kernel again.
        let state = run.state();
        let is_hopeless = !state.settings.has_model()
            && state.best().is_none()
            && state.candidates.iter().any(|candidate| candidate.evaluation().is_some());
        let error = summary.error.map(|error| match is_hopeless {
            true => format!(
                "{error} in {}, which keeps its own copy of the initial kernel\n{START_AFRESH}",
                run.dir.display()
            ),
            false => error,
        });
        Ok(Member { status, error, pending_prompts: summary.pending_prompts, ..member })
    }
}
