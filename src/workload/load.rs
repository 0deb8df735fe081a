//! Gathers a workload from flags, a config, a folder or a built-in name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::spec::{MAX_SOURCE_BYTES, Plan, Signature, blank_comments, suggestion};
use tempfile::TempDir;

use super::config::{CasesSource, Config, read_json};
use super::paths::folder_of;
use super::{Brief, CasesFile, builtins, requests};
use crate::input::read_text;
use crate::run::Blobs;
use crate::settings::Settings;

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;

/// Flags win over the config.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Workload")]
pub(crate) struct Sources {
    /// What the kernel computes, in words
    #[arg(long, value_name = "TEXT")]
    pub description: Option<String>,
    /// A built-in workload, or a folder with a config.json (a run directory is one)
    #[arg(long, value_name = "NAME|DIR", conflicts_with = "config")]
    pub workload: Option<PathBuf>,
    /// A config file, with a `workload` and perhaps an `optimizer` object
    #[arg(long, value_name = "FILE", aliases = ["c", "co"])]
    pub config: Option<PathBuf>,
    /// The kernel's CUDA declaration
    #[arg(long, alias = "s")]
    pub signature: Option<String>,
    /// A kernel that is right, however slow
    #[arg(long, value_name = "FILE")]
    pub reference: Option<PathBuf>,
    /// The kernel to start from
    #[arg(long, value_name = "FILE")]
    pub initial_kernel: Option<PathBuf>,
    /// Tensors, ranges and cases
    #[arg(long, value_name = "FILE")]
    pub input_cases: Option<PathBuf>,
}

pub(crate) struct Loaded {
    pub brief: Brief,
    /// The config's, or the defaults.
    pub settings: Settings,
    pub notices: Vec<String>,
    /// The tensors' files. They last as long as this value.
    pub blobs: Blobs,
    _folder: TempDir,
}

pub(crate) fn load(sources: &Sources) -> Result<Loaded> {
    let folder = tempfile::Builder::new()
        .prefix("kopt-workload-")
        .tempdir()
        .context("cannot make a temporary folder; check TMPDIR")?;
    let (blobs, mut brief) = (Blobs::create(folder.path())?, Brief::default());
    let config = match (&sources.workload, &sources.config) {
        (Some(workload), _) => Config::read(&find_config(workload, folder.path(), &mut brief)?)?,
        (None, Some(file)) => Config::read(file)?,
        (None, None) => Config::default(),
    };

    let mut beside_cases = None;
    if let Some(source) = sources.input_cases.clone().map(CasesSource::File).or(config.cases) {
        let (json, file) = match source {
            CasesSource::File(file) => (read_json(&file)?, file),
            CasesSource::Inline(json, file) => (json, file),
        };
        let cases = CasesFile::import(json, &file, &blobs)?;
        (brief.cases, beside_cases) = (Some(cases), Some(folder_of(&file).to_owned()));
    }
    let neighbour =
        |name: &str| beside_cases.as_ref().map(|folder| folder.join(name)).filter(|file| file.is_file());

    let (reference, initial) =
        (sources.reference.clone().or(config.reference), sources.initial_kernel.clone().or(config.initial));
    let read = |file: &Option<PathBuf>| {
        file.as_deref().map(|file| read_text(file, MAX_SOURCE_BYTES as u64)).transpose()
    };
    let (reference_text, initial_text) = (read(&reference)?, read(&initial)?);
    let stated = sources
        .signature
        .clone()
        .or(config.signature)
        .or(brief.cases.as_ref().and_then(|cases| cases.signature().map(Into::into)));
    brief.signature = match stated {
        Some(signature) => Some(signature),
        // With no cases, a kernel's parameters could be scratch as well as outputs, which the model can tell.
        None if brief.cases.is_none() => None,
        None => read(&neighbour("signature.cuh"))?.or([&reference_text, &initial_text]
            .into_iter()
            .flatten()
            .find_map(|source| only_kernel(source))),
    };
    if let (Some(cases), None) = (&brief.cases, &brief.signature) {
        cases.check_alone()?;
    }
    let signature = match (brief.problem()?, &brief.signature) {
        (Some(problem), _) => Some(problem.signature),
        (None, text) => text.as_deref().map(str::parse::<Signature>).transpose()?,
    };
    let kernel = |file: &Option<PathBuf>, text: Option<String>| match (file, &signature) {
        (Some(file), Some(signature)) => {
            let source = read_kernel(file, signature)?;
            if Plan::has_launch(&source) {
                Plan::parse(&source, signature).with_context(|| file.display().to_string())?;
            }
            anyhow::Ok(Some(source))
        }
        _ => Ok(text),
    };
    (brief.reference, brief.initial) = (kernel(&reference, reference_text)?, kernel(&initial, initial_text)?);

    let remembered = || Config::read(&neighbour("config.json")?).ok()?.description;
    let named = || {
        signature
            .filter(|_| brief.reference.is_some())
            .map(|signature| format!("The operation `{}`, as its reference computes it.", signature.name))
    };
    let description = sources.description.clone().or(config.description).or_else(remembered).or_else(named);
    brief.description = description.context("there is nothing to optimize\nhelp: give --description TEXT, or --workload NAME; `kopt workloads` lists the names")?.trim().into();
    ensure!(!brief.description.is_empty(), "the description is blank\nhelp: say what the kernel computes");
    ensure!(
        brief.description.len() <= MAX_DESCRIPTION_BYTES,
        "the description is longer than the limit of 64 KiB"
    );
    // Library kernels compute what the built-in reference does, and nothing else.
    if sources.signature.is_some() || sources.reference.is_some() {
        brief.library.clear();
    }
    Ok(Loaded { brief, settings: config.settings, notices: config.notices, blobs, _folder: folder })
}

/// A folder of that name comes before a built-in workload, which is unpacked into `spare`.
fn find_config(workload: &Path, spare: &Path, brief: &mut Brief) -> Result<PathBuf> {
    let (config, name) = (workload.join("config.json"), workload.to_string_lossy());
    if config.exists() {
        return Ok(config);
    }
    if let Some(builtin) = builtins().find(|builtin| builtin.name() == name) {
        builtin.unpack(spare)?;
        (brief.builtin, brief.library) = (Some(name.into()), builtin.kernels());
        return Ok(spare.join("config.json"));
    }
    match workload.metadata() {
        Ok(found) if found.is_dir() => {
            bail!("{name} has no config.json\nhelp: a workload is a folder with one; see docs/workloads.md")
        }
        Ok(_) => Ok(workload.into()),
        Err(_) => bail!(
            "no folder or built-in workload is named `{name}`{}",
            suggestion(&name, builtins().map(|builtin| builtin.name()))
        ),
    }
}

/// A kernel file, with launch lines from the original tool's saved requests if it has none.
pub(crate) fn read_kernel(file: &Path, signature: &Signature) -> Result<String> {
    let source = read_text(file, MAX_SOURCE_BYTES as u64)?;
    let recovered =
        if Plan::has_launch(&source) { String::new() } else { requests::launch_lines(file, signature)? };
    Ok(if recovered.is_empty() { source } else { format!("{}\n\n{recovered}", source.trim_end()) })
}

/// The declaration of a source's kernel, if it has just one.
fn only_kernel(source: &str) -> Option<String> {
    let code = blank_comments(source);
    let [_, after] = code.split("__global__").collect::<Vec<_>>()[..] else { return None };
    Some(format!("__global__{}", after.split(['{', ';']).next()?))
}
