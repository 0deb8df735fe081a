//! `kopt mcp`

use std::path::PathBuf;

use super::flags::{BenchFlags, TuneFlags};
use super::{Context, Exit, profile};
use crate::engine::RunOptions;
use crate::mcp::{Folders, Tools};
use crate::settings::{Languages, Overrides};
use crate::support::{Failure, bad_input};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where run directories go [default: results]
    #[arg(long, value_name = "DIR")]
    results_dir: Option<PathBuf>,
    /// What the agent is briefed on, unless it asks for another [default: that of the kernel to start from]
    #[arg(long, value_enum)]
    language: Option<Languages>,
    /// A folder besides the current one whose files the agent may name; repeatable
    #[arg(long, value_name = "DIR")]
    allow_dir: Vec<PathBuf>,
    /// A program of yours that the agent may profile, as you would run it
    #[arg(last = true, requires = "python")]
    command: Vec<String>,
    /// Stop that program once it has run this long, apart from compiling
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Let the agent's code run on the emulator where it cannot be confined
    #[arg(long)]
    allow_unconfined: bool,
    #[command(flatten)]
    tune: TuneFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let options = RunOptions { allow_unconfined: args.allow_unconfined, ..args.bench.options() };
    let given = Overrides { language: args.language, ..args.bench.overrides(&args.tune)? };
    let results_dir = args.results_dir;
    let mut batch_flags = args.bench.words()?;
    batch_flags
        .extend(results_dir.iter().flat_map(|dir| ["--results-dir".into(), dir.display().to_string()]));
    let folders = Folders::new(&args.allow_dir).map_err(bad_input)?;
    let program = (!args.command.is_empty()).then(|| profile::program(&args.command, args.seconds, context));
    let program = program.transpose().map_err(bad_input)?;
    Tools { results_dir, folders, program, given, batch_flags, options, context: context.for_engine() }
        .serve()
        .await?;
    Ok(Exit::Done)
}
