//! Turns a run's best kernel into code that runs without kopt: C++, a PyTorch package or a Rust crate.

mod branches;
mod check;
mod exporter;
mod literals;
pub(crate) mod model;
mod module;
mod names;
mod project;
mod promise;
mod targets;
mod values;

use std::path::Path;

use anyhow::{Context, Result};
use kopt_harness::lang::Language;
use kopt_harness::spec::{ComputeCapability, DeviceInfo};

use crate::journal::Run;
use crate::support::owned::OwnedFiles;
use crate::support::refuse_links;
use exporter::Exporter;
pub(crate) use targets::Target;

pub(crate) struct Request<'a> {
    pub target: Target,
    pub name: &'a str,
    /// The architecture to make it for, if that is not the run's own.
    pub capability: Option<ComputeCapability>,
    pub sm_count: Option<u32>,
    pub offline: bool,
    /// The interpreter that has Triton, if it is not the usual one.
    pub python: Option<&'a str>,
    /// Is told of a download.
    pub notice: &'a dyn Fn(&str),
}

/// The one that was asked for, or else the signature's.
pub(crate) fn function_name<'a>(run: &'a Run, asked: Option<&'a str>) -> Result<&'a str> {
    let name = asked.unwrap_or(&run.frozen()?.problem.signature.name);
    anyhow::ensure!(
        name.strip_prefix('_').unwrap_or(name).starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`{name}` cannot name a function\nhelp: give --name a letter, and then letters, digits and underscores"
    );
    Ok(name)
}

/// Files by their relative paths.
#[derive(Default)]
pub(crate) struct Export {
    pub files: Vec<(String, Vec<u8>)>,
    pub warnings: Vec<String>,
}

impl Export {
    pub(crate) fn of(run: &Run, request: &Request) -> Result<Self> {
        crate::report::require_no_edit(run)?;
        let (state, frozen) = (run.state(), run.frozen()?);
        let best = crate::report::require_correct_winner(run)?;
        let judged_on = best.result.as_ref().and_then(|result| state.machines.get(&result.device));
        let own = &judged_on.context("the run has no device")?.device;
        let device = DeviceInfo {
            compute_capability: request.capability.unwrap_or(own.compute_capability),
            multiprocessor_count: request.sm_count.unwrap_or(own.multiprocessor_count),
            max_shared_memory_per_block_optin_bytes: request
                .capability
                .map_or(u32::MAX, ComputeCapability::max_shared_bytes)
                .min(own.max_shared_memory_per_block_optin_bytes),
            ..own.clone()
        };
        let mut export = Self { files: Vec::new(), warnings: crate::report::warnings(run) };
        if own.emulated {
            let text =
                "this kernel ran only on the emulator: it was never timed or tuned, nor checked on a GPU";
            export.warnings.push(text.into());
        } else if device != *own {
            export.warnings.push(format!("this kernel was checked and tuned on {} alone", own.name));
        }
        if device.compute_capability != own.compute_capability {
            let [made, checked] = [&device, own].map(|each| each.compute_capability.architecture());
            export.warnings.push(format!(
                "it is compiled for {made} and was checked as {checked}, so any code of its that only {made} takes has never run"
            ));
        }
        let source = run.source(best)?;
        if Language::of(&source).compiles_as_cuda {
            branches::require_checked(&source, own.emulated, request.target)?;
        }
        request.target.require_takes(Language::of(&source))?;
        let writer = request.target.writer();
        let mut exporter = Exporter { run, problem: &frozen.problem, request, writer, device, export };
        project::add(&mut exporter, &source)?;
        Ok(exporter.export)
    }

    /// Finds before the first write what would stop a later one.
    pub(crate) fn check_links(&self, folder: &Path) -> Result<()> {
        let mut parents = self.files.iter().filter_map(|(name, _)| name.rsplit_once('/'));
        parents.try_for_each(|(parent, _)| refuse_links(folder, parent))
    }

    /// The folder ends with all of these files as they are here, since an old edit may not fit the others.
    /// Returns what to say of the user's files that were in the way.
    pub(crate) fn write(&self, folder: &Path) -> Result<Vec<String>> {
        self.check_links(folder)?;
        let mut owned = OwnedFiles::open(folder)?;
        owned.keep_only(self.files.iter().map(|(name, _)| name.as_str()))?;
        self.files.iter().try_for_each(|(name, bytes)| owned.replace(name, bytes))?;
        Ok(owned.notices().to_vec())
    }
}
