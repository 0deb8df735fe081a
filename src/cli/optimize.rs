//! `kopt` with no subcommand, and `kopt resume`

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::CommandFactory;
use kopt_harness::lang::LANGUAGES;
use kopt_harness::spec::suggestion;

use super::flags::{BenchFlags, SearchFlags};
use super::narration::advise;
use super::{Cli, Context, Exit, closing};
use crate::engine::{Engine, NewRun, Outcome, Reporter, RunRequest, Subject};
use crate::journal::Run;
use crate::report::Status;
use crate::support::{Failure, bad_input};
use crate::workload::Sources;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The same as --config, as the original tool took it
    #[arg(hide = true, value_name = "CONFIG", conflicts_with_all = ["config", "workload"])]
    config_file: Option<PathBuf>,
    /// Where run directories go [default: results]
    #[arg(long, value_name = "DIR")]
    results_dir: Option<PathBuf>,
    /// Recheck this run's candidates first, with no model call; with no other workload, its edited files are used
    #[arg(long, value_name = "RUN")]
    from: Option<PathBuf>,
    /// Print summary.json and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

#[derive(Debug, clap::Args)]
pub(super) struct ResumeArgs {
    /// The run's directory. Flags change its settings; --max-iterations is the new total
    run: PathBuf,
    /// Print summary.json and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    search: SearchFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let Args { config_file, results_dir, from, json, mut sources, search, bench } = args;
    config_file.into_iter().try_for_each(|file| name_config(file, &mut sources)).map_err(bad_input)?;
    let ((given, options), new) = (search.with(&bench)?, NewRun { sources, from, results_dir, peer: None });
    drive(RunRequest { subject: Subject::New(new), given, options }, json, context).await
}

pub(super) async fn resume(args: ResumeArgs, context: &Context) -> Result<Exit, Failure> {
    let subject = if !Run::exists(&args.run) && args.run.join("requests").is_dir() {
        context.console.note("the original tool wrote this run, so a new run starts from its best kernel");
        let sources = Sources { workload: Some(args.run), ..Sources::default() };
        Subject::New(NewRun { sources, ..NewRun::default() })
    } else {
        Subject::Resume(args.run)
    };
    let (given, options) = args.search.with(&args.bench)?;
    drive(RunRequest { subject, given, options }, args.json, context).await
}

/// Takes a run as far as it goes, and says how it stands.
pub(super) async fn drive(request: RunRequest, json: bool, context: &Context) -> Result<Exit, Failure> {
    let (console, mut engine) = (&context.console, Engine::open(request, &context.for_engine()).await?);
    let Outcome { status, cause, summary, written } = engine.advance(&|_| None).await;
    summary.warnings.iter().chain(&summary.plot_error).for_each(|warning| console.warn(warning));
    advise(console, &engine.run, &status);
    if json {
        console.json(&summary);
    } else {
        closing::print(console, &engine.run, &status, &summary);
    }
    written?;
    Ok(if let Status::Waiting(_) = status { Exit::Waiting } else { cause.map_or(Exit::Done, Exit::from) })
}

fn name_config(file: PathBuf, sources: &mut Sources) -> Result<()> {
    if !file.exists() && file.extension().is_none() {
        let hint = suggestion(
            &file.to_string_lossy(),
            Cli::command().get_subcommands().map(clap::Command::get_name),
        );
        bail!("no command or config file is named `{}`{hint}", file.display());
    }
    ensure!(
        !LANGUAGES.iter().any(|language| file.extension() == Some(language.extension.as_ref())),
        "{0} is no config\nhelp: optimize a kernel with `kopt --source {0} --description TEXT`, or PyTorch code with --reference",
        file.display()
    );
    let named = if file.is_dir() { &mut sources.workload } else { &mut sources.config };
    *named = Some(file);
    Ok(())
}
