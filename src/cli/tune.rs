//! `kopt tune`: a run with one kernel and no model.

use std::path::PathBuf;

use super::flags::{BenchFlags, TuneFlags};
use super::{Context, Exit, optimize};
use crate::engine::{NewRun, RunRequest, Subject};
use crate::settings::{Device, ProviderKind};
use crate::support::{Failure, bad_input};
use crate::workload::Sources;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The kernel file. With no `tune` lines, kopt tries unroll factors, register caps and carve-outs
    #[arg(conflicts_with = "initial_kernel")]
    kernel: Option<PathBuf>,
    /// Where the run directory goes [default: results]
    #[arg(long, value_name = "DIR")]
    results_dir: Option<PathBuf>,
    /// Print summary.json and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    tune: TuneFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let Args { kernel, results_dir, json, mut sources, tune, bench } = args;
    let mut given = bench.overrides(&tune)?;
    if given.device.get_or_insert(Device::Gpu(0).into()).first() == Device::Cpu {
        return Err(bad_input(anyhow::anyhow!(
            "tuning needs a GPU: the emulator has no times\nhelp: `kopt eval --device cpu` checks a kernel's defaults"
        )));
    }
    sources.initial_kernel = kernel.or(sources.initial_kernel);
    (given.provider, given.max_iterations) = (Some(ProviderKind::None), Some(0));
    let subject = Subject::New(NewRun { sources, results_dir, ..NewRun::default() });
    optimize::drive(RunRequest { subject, given, options: bench.options() }, json, context).await
}
