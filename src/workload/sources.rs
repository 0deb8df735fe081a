//! The flags that name a workload's parts.

use std::path::PathBuf;

/// Flags win over the config.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Workload")]
pub(crate) struct Sources {
    /// What the kernel computes, in words
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// A built-in workload, or a folder with a config.json (a run directory is one)
    #[arg(long, value_name = "NAME|DIR", conflicts_with = "config")]
    pub workload: Option<PathBuf>,
    /// A config file, with a `workload` and perhaps an `optimizer` object
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The kernel's CUDA declaration
    #[arg(long)]
    pub signature: Option<String>,
    /// A kernel that is right, however slow, or a Python file with PyTorch code
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
    /// The kernel to start from
    #[arg(long, value_name = "FILE")]
    pub initial_kernel: Option<PathBuf>,
    /// Tensors, ranges and cases
    #[arg(long, value_name = "FILE")]
    pub input_cases: Option<PathBuf>,
    /// What you would run otherwise: `cublas` for a matrix product, or a kernel of yours
    #[arg(long, value_name = "cublas|FILE")]
    pub baseline: Option<PathBuf>,
    /// A .cu file of your own project, as the reference, the kernel to start from and the baseline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reference", "initial_kernel"])]
    pub source: Option<PathBuf>,
    /// A folder of headers that your files include; repeatable
    #[arg(long, short = 'I', value_name = "DIR")]
    pub include_dir: Vec<PathBuf>,
    /// A macro that your files need; repeatable
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    pub defines: Vec<String>,
}
