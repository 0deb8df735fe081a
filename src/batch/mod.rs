//! Several workloads under one budget, and the model that they came from.

mod amdahl;
mod budget;
mod job;
mod list;
mod member;
mod outlook;
mod patch;
mod profile;
mod schedule;
mod sharing;
mod slurm;
mod starts;

use std::path::PathBuf;

use anyhow::{Result, ensure};

pub(crate) use job::Job;
pub(crate) use list::made_from;
pub(crate) use member::{Member, Progress};
pub(crate) use profile::{Part, Pass, Profile, ProfileRequest};
pub(crate) use slurm::Task;

use crate::engine::{Context, MAX_OUTAGE, RunOptions};
use crate::journal::Run;
use crate::model;
use crate::report::ModelLedger;
use crate::report::model_ledger::PATCHED;
use crate::settings::{Device, Overrides, Settings};
use budget::Budget;
use list::{Item, list, stem};

const RUN: &str = "run-001";
const ITERATIONS_EACH: u32 = 3;

pub(crate) struct BatchRequest {
    /// Never empty.
    pub inputs: Vec<PathBuf>,
    pub results_dir: PathBuf,
    pub jobs: Option<u32>,
    /// In all, each given to the run with the most to win.
    pub iterations: Option<u32>,
    pub slurm: bool,
    /// The one workload to work on, in a task of a job array.
    pub task: Option<Task>,
    pub given: Overrides,
    pub options: RunOptions,
}

pub(crate) struct Batch {
    request: BatchRequest,
    /// As the given ones alone make them.
    settings: Settings,
    pub home: PathBuf,
    items: Vec<Item>,
    profile: Option<Profile>,
    pub budget: Budget,
    /// The settings of a run here that has a model of the user's own.
    peer: Option<Settings>,
    context: Context,
}

impl Batch {
    /// With how each of its runs stands.
    pub(crate) fn open(mut request: BatchRequest, context: &Context) -> Result<(Self, Vec<Member>)> {
        ensure!(
            !request.options.draft_only,
            "a batch takes no --draft-only\nhelp: --max-iterations 0 drafts and stops"
        );
        request.options.max_outage.get_or_insert(MAX_OUTAGE);
        let mut settings = model::merge(&Settings::default(), &request.given, &context.env)?;
        model::check_budget(&settings)?;
        let (mut items, first) =
            (list(&request.inputs, request.given.python.as_deref())?, &request.inputs[0]);
        let is_set = request.inputs.len() == 1 && items[0].sources.workload.as_ref() != Some(first);
        let profile = if is_set && first.is_dir() { Profile::read(first)? } else { None };
        ensure!(
            profile.is_none() || request.given.python.is_some(),
            "{} holds Python, which would run with your rights\nhelp: if you trust it, name an interpreter, as in --python python3",
            first.display()
        );
        let home = request.results_dir.join(if is_set { stem(first) } else { "batch".into() });
        let dir_of = |item: &Item| home.join(&item.name).join(RUN);
        let settings_of =
            |item| Some(Run::read(&dir_of(item), context.env.secrets()).ok()?.state().settings.clone());
        let is_growing = items.iter().any(|item| !Run::exists(&dir_of(item)));
        let peer = items.iter().filter(|_| is_growing).filter_map(settings_of).find(model::has_own_model);

        if profile.is_some() && peer.is_none() {
            starts::leave_out_bare(&mut items, &|item| Run::exists(&dir_of(item)), &settings, context)?;
        }

        let profile = profile.filter(|_| request.task.is_none());
        if let Some(own) = &request.task {
            (settings.max_tokens, settings.max_cost) = (own.max_tokens, own.max_cost);
            items.retain(|item| item.name == own.workload);
            ensure!(!items.is_empty(), "the batch no longer has a workload named `{}`", own.workload);
        }
        if profile.is_some() && !request.slurm {
            request.iterations.get_or_insert(ITERATIONS_EACH * items.len() as u32);
        }
        let budget = Budget::new(settings.clone(), items.len());
        let batch = Self { request, settings, home, items, profile, budget, peer, context: context.clone() };
        let look = || (0..batch.items.len()).map(|number| batch.look(number)).collect();
        // Only once all are read is it known whether the budget is spent, which ends them.
        let members = look();
        let members = if batch.budget.limit().is_some() { look() } else { members };
        Ok((batch, members))
    }

    fn run_dir(&self, workload: &str) -> PathBuf {
        self.home.join(workload).join(RUN)
    }

    /// Puts the winners into the model, if the workloads are a model's and are done.
    pub(crate) fn patch(&self, members: &[Member]) -> Option<Result<ModelLedger>> {
        let any = |status| members.iter().any(|member| member.status == status);
        let profile = self.profile.as_ref().filter(|_| any(Progress::Complete) && !any(Progress::Waiting))?;
        if members.iter().any(|member| member.emulated) {
            self.context.reporter.note("the model is not patched, since that needs a GPU");
            return None;
        }
        self.context.reporter.step("patching the model, which compiles it a few times");
        let runs = |workload: &str| Run::read(&self.run_dir(workload), self.context.env.secrets()).ok();
        let gpu = if let Some(Device::Gpu(ordinal)) = self.settings.home().device { ordinal } else { 0 };
        let machine = (self.settings.python.as_deref().unwrap_or_default(), gpu, self.settings.offline);
        let out = self.home.join(PATCHED);
        Some(patch::patch(profile, &self.request.inputs[0], &runs, &out, machine, &self.context.cancel))
    }
}
