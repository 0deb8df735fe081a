//! What a kernel can be exported to.
//!
//! To add a target, write a folder with a [`Writer`] and its templates, and list it in [`Target`].

mod cpp;
mod rust;
mod solution;
mod torch;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use kopt_harness::lang;

use super::exporter::Writer;
use crate::support::refuse_links;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Target {
    /// A header and a .cu file, for nvcc
    Cpp,
    /// A package that stands in for the PyTorch code, with a `torch.library` operator
    Torch,
    /// That package as a folder that Hugging Face's `kernels` loads
    HfKernels,
    /// One Python file with `ModelNew`, for KernelBench's evaluator
    Kernelbench,
    /// A crate on cudarc
    Rust,
    /// A solution for SOL-ExecBench, of a run on one of its definitions
    SolExecbench,
    /// The same for flashinfer-bench
    FlashinferBench,
    /// The `torch` package as a model's patch holds it
    #[value(skip)]
    PartOfPatch,
}

impl Target {
    /// Where a run's export goes by default.
    pub(crate) fn folder_in(self, run: &Path) -> Result<PathBuf> {
        let within = format!("export/{}", self.to_possible_value().unwrap_or_default().get_name());
        refuse_links(run, &within).map(|()| run.join(within))
    }

    pub(super) fn writer(self) -> &'static Writer {
        match self {
            Self::Cpp => &cpp::WRITER,
            Self::Torch => &torch::WRITER,
            Self::PartOfPatch => &torch::FOR_A_PATCH,
            Self::HfKernels => &torch::hub::WRITER,
            Self::Kernelbench => &torch::kernelbench::WRITER,
            Self::Rust => &rust::WRITER,
            Self::SolExecbench => &solution::SOL_EXECBENCH,
            Self::FlashinferBench => &solution::FLASHINFER_BENCH,
        }
    }

    /// A benchmark builds a solution from its source, which a cubin would only pretend to be.
    pub(super) fn require_takes(self, kernel: &lang::Language) -> Result<()> {
        ensure!(
            kernel.compiles_as_cuda || !matches!(self, Self::SolExecbench | Self::FlashinferBench),
            "kopt writes a benchmark's solution only from CUDA source, and this run's best kernel is in {}\n\
             help: export --to torch, or start a run with --language cuda",
            kernel.name
        );
        Ok(())
    }
}
