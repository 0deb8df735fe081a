//! CUDA C++ as a kernel language.

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::{Fit, Nvrtc, Toolkit, code, install, reach, source};
use crate::lang::compilers::{Compiler, Wanted};
use crate::lang::language::OneShot;
use crate::lang::{Image, Language, Unit};
use crate::spec::{ComputeCapability, Outcome};
use crate::support::confine::{self, Policy};

static PROMPTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/cuda/prompts");
static GUIDE: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/cuda/guide");

pub static CUDA: Language = Language {
    name: "CUDA",
    extension: "cu",
    fences: &["cuda", "cu", "cpp", "c++", "c"],
    comment: "//",
    kernel_mark: "__global__",
    body_mark: '{',
    has_kernel: code::has_kernel,
    without_comments: code::without_comments,
    without_host_code: reach::without_host_code,
    prompts: &PROMPTS,
    guide: &GUIDE,
    compiles_as_cuda: true,
    configured: source::configured,
    standalone: source::standalone,
    one_shot: Some(OneShot { find: find_compiler, compile }),
};

fn find_compiler(&Wanted { card, driver, offline, notice }: &Wanted) -> Result<Compiler> {
    let toolkit = install::find_or_install(Fit { card, driver }, offline, notice)?;
    // cuBLAS is beside NVRTC in a toolkit or in CUDA 13's wheels, and in a package of its own in CUDA 12's.
    let library_folders = toolkit.library.parent().map_or(Vec::new(), |folder| {
        vec![folder.into(), folder.join("../../cublas/lib"), folder.join("../../cublas/bin")]
    });
    let name = format!("NVRTC {}.{}", toolkit.version.0, toolkit.version.1);
    Ok(Compiler { name, library_folders, details: serde_json::to_value(toolkit)? })
}

fn compile(compiler: &Compiler, unit: &Unit, capability: ComputeCapability) -> Outcome<Image> {
    let toolkit = Toolkit::deserialize(&compiler.details).context("cannot read where NVRTC is")?;
    let nvrtc = Nvrtc::open(&toolkit)?;
    confine::this_process(&Policy { read: toolkit.readable(), write: Vec::new(), spawn: false });
    nvrtc.compile(unit, capability)
}
