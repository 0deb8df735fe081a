//! `kopt tune`: a run with one kernel and no model.

use std::path::PathBuf;

use super::flags::{BenchFlags, SearchFlags, TuneFlags};
use super::{Context, Exit, Failure, bad_input, optimize};
use crate::settings::{Device, ProviderKind};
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

pub(super) fn run(
    Args { kernel, results_dir, json, mut sources, tune, mut bench }: Args,
    context: &Context,
) -> Result<Exit, Failure> {
    if bench.device.get_or_insert(Device::Gpu(0).into()).first() == Device::Cpu {
        return Err(bad_input(anyhow::anyhow!(
            "tuning needs a GPU: the emulator has no times\nhelp: `kopt eval --device cpu` checks a kernel's defaults"
        )));
    }
    sources.initial_kernel = kernel.or(sources.initial_kernel);
    let mut search = SearchFlags::default();
    (search.provider, search.max_iterations, search.tune) = (Some(ProviderKind::None), Some(0), tune);
    optimize::run(
        optimize::Args { config_file: None, from: None, results_dir, json, sources, search, bench },
        context,
    )
}
