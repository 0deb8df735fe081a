//! `kopt batch`

mod member;
mod schedule;
mod submit;
mod table;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::flags::{BenchFlags, SearchFlags};
use super::{Context, Exit, Failure, bad_input, provider, session};
use crate::batch::{Budget, Item, ModelLedger, Profile, Task, list, patch, stem};
use crate::journal::Run;
use crate::settings::{Device, Settings};
use member::{Member, Standing};

const ITERATIONS_EACH: u32 = 3;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Workload folders, folders of them, built-in names, or JSON Lines files
    #[arg(required = true, value_name = "WORKLOADS")]
    inputs: Vec<PathBuf>,
    /// Workloads under way at once [default: 8, or with --slurm no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    jobs: Option<u32>,
    /// Iterations in all, each given to the run with the most to win [default: none, or 3 for each part of a model]
    #[arg(long, value_name = "N", conflicts_with = "slurm")]
    budget: Option<u32>,
    /// Runs go to DIR/BATCH/WORKLOAD/run-001, and are resumed from there
    #[arg(long, value_name = "DIR", default_value = "results")]
    results_dir: PathBuf,
    /// Submit the unfinished workloads as a Slurm job array, and return
    #[arg(long)]
    slurm: bool,
    /// Options for sbatch [default: --gpus=1, where kernels run on the node's GPU]
    #[arg(long, value_name = "OPTIONS", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Option<String>,
    /// The one workload that this task of the array works on
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<Task>(text))]
    slurm_task: Option<Task>,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
    /// Print the table as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

struct Batch<'a> {
    args: &'a Args,
    /// As the flags alone make them.
    settings: Settings,
    home: PathBuf,
    items: Vec<Item>,
    profile: Option<Profile>,
    /// Of iterations, where they are shared out by Amdahl's law.
    budget: Option<u32>,
    purse: Budget,
    context: &'a Context,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let (batch, mut members) = Batch::new(args, context).map_err(bad_input)?;
    if args.slurm && args.slurm_task.is_none() {
        return batch.submit(&members).map(|()| Exit::Done).map_err(bad_input);
    }
    let worked = batch.work(&mut members);
    let any = |status| members.iter().any(|member| member.status == status);
    let is_ready = worked.is_ok() && !any(Standing::Waiting) && any(Standing::Complete);
    let ledger = match batch.profile.as_ref().filter(|_| is_ready) {
        Some(_) if members.iter().any(|member| member.emulated) => {
            context.console.note("the model is not patched, since that needs a GPU");
            None
        }
        profile => profile.map(|profile| batch.patch(profile)),
    };
    if worked.as_ref().err().is_none_or(|failure| failure.exit == Exit::Interrupted) {
        batch.print(&members, ledger.as_ref().and_then(|ledger| ledger.as_ref().ok()), None)?;
    }
    worked?;
    ledger.transpose()?;
    let exits = [(Standing::Waiting, Exit::Waiting), (Standing::Failed, Exit::Failed)];
    Ok(exits.into_iter().find(|(status, _)| any(*status)).map_or(Exit::Done, |(_, exit)| exit))
}

impl<'a> Batch<'a> {
    fn new(args: &'a Args, context: &'a Context) -> Result<(Self, Vec<Member>)> {
        ensure!(
            !args.search.draft_only,
            "a batch takes no --draft-only\nhelp: --max-iterations 0 drafts and stops"
        );
        let mut settings = session::merge(&Settings::default(), &args.search, &args.bench, context)?;
        provider::check_budget(&settings)?;
        let mut items = list(&args.inputs)?;
        let first = &args.inputs[0];
        let is_set = args.inputs.len() == 1 && items[0].sources.workload.as_ref() != Some(first);
        let profile = if is_set && first.is_dir() { Profile::read(first)? } else { None };
        ensure!(
            profile.is_none() || args.bench.python.is_some(),
            "{} holds Python, which would run with your rights\nhelp: if you trust it, name an interpreter, as in --python python3",
            first.display()
        );
        let profile = profile.filter(|_| args.slurm_task.is_none());
        if let Some(own) = &args.slurm_task {
            (settings.max_tokens, settings.max_cost) = (own.max_tokens, own.max_cost);
            items.retain(|item| item.name == own.workload);
            ensure!(!items.is_empty(), "the batch no longer has a workload named `{}`", own.workload);
        }
        let home = args.results_dir.join(if is_set { stem(first) } else { "batch".into() });
        let budget = args
            .budget
            .or(profile.as_ref().filter(|_| !args.slurm).map(|_| ITERATIONS_EACH * items.len() as u32));
        let purse = Budget::new(settings.clone(), items.len());
        let batch = Self { args, settings, home, items, profile, budget, purse, context };
        let look = || (0..batch.items.len()).map(|number| batch.look(number)).collect();
        // Only once all are read is it known whether the purse is empty, which ends them.
        let members = look();
        let members = if batch.purse.limit().is_some() { look() } else { members };
        Ok((batch, members))
    }

    fn run_dir(&self, workload: &str) -> PathBuf {
        self.home.join(workload).join("run-001")
    }

    fn patch(&self, profile: &Profile) -> Result<ModelLedger> {
        self.context.console.step("patching the model");
        let runs = |workload: &str| Run::read(&self.run_dir(workload), self.context.env.secrets()).ok();
        let gpu = if let Some(Device::Gpu(ordinal)) = self.settings.home().device { ordinal } else { 0 };
        let python = self.args.bench.python.as_deref().unwrap_or_default();
        patch(
            profile,
            &self.args.inputs[0],
            &runs,
            &self.home.join("patched"),
            (python, gpu, self.settings.offline),
            &self.context.cancel,
        )
    }
}
