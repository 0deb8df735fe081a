//! `kopt report`

use std::path::PathBuf;

use anyhow::anyhow;

use super::{Context, Exit, Failure, bad_input};
use crate::report::trajectory;
use crate::run::Run;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Run directories
    #[arg(required = true)]
    runs: Vec<PathBuf>,
    /// Print each call's prompt, reply and reward as a line of JSON
    #[arg(long, required = true)]
    trajectories: bool,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    if let Some(other) = args.runs.iter().find(|dir| !Run::exists(dir)) {
        return Err(bad_input(anyhow!(
            "{} is not a run: it has no journal.jsonl\nhelp: runs are folders such as results/run-001",
            other.display()
        )));
    }
    for dir in &args.runs {
        let run = Run::open(dir, context.env.secrets()).map_err(bad_input)?;
        for call in 0..run.state().calls.len() {
            trajectory::step(&run, call)?.iter().for_each(|line| context.console.json_line(line));
        }
    }
    Ok(Exit::Done)
}
