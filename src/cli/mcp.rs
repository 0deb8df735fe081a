//! `kopt mcp`

use std::path::PathBuf;

use super::flags::{BenchFlags, TuneFlags};
use super::{Context, Exit};
use crate::engine::RunOptions;
use crate::mcp::Tools;
use crate::support::Failure;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where run directories go [default: results]
    #[arg(long, value_name = "DIR")]
    results_dir: Option<PathBuf>,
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
    let (results_dir, given) = (args.results_dir, args.bench.overrides(&args.tune)?);
    Tools { results_dir, given, options, context: context.for_engine() }.serve().await?;
    Ok(Exit::Done)
}
