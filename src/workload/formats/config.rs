//! The config that the flags name, and the code that either names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kopt_harness::spec::{Plan, suggestion};

use super::builtin::builtins;
use crate::workload::code::Code;
use crate::workload::config::Config;
use crate::workload::parts::Parts;
use crate::workload::paths::definition_at;
use crate::workload::project::{Project, bad_plan};

pub(super) fn read(parts: &mut Parts) -> Result<()> {
    parts.config = match (&parts.sources.workload, &parts.sources.config) {
        (Some(_), _) if parts.brief.builtin.is_some() => {
            Config::read(&parts.folder.path().join("config.json"))?
        }
        (Some(workload), _) => match definition_at(workload) {
            Some(file) => Config { file, ..Config::default() },
            None => Config::read(&find(workload)?)?.with_own_headers(),
        },
        (None, Some(file)) => Config::read(file)?,
        (None, None) => return Ok(()),
    };
    parts.notices.append(&mut parts.config.notices);
    Ok(())
}

/// The config that `--workload` names.
fn find(workload: &Path) -> Result<PathBuf> {
    let (config, name) = (workload.join("config.json"), workload.to_string_lossy());
    match workload.metadata() {
        _ if config.exists() => Ok(config),
        Ok(found) if found.is_dir() => {
            bail!(
                "{name} has no config.json\nhelp: a workload is a folder with one, or with a definition.json; see docs/workloads.md"
            )
        }
        Ok(_) => Ok(workload.into()),
        // Reading it fails, and says where kopt looked.
        Err(_) if workload.extension().is_some_and(|extension| extension == "json") => Ok(workload.into()),
        Err(_) => bail!(
            "no folder or built-in workload is named `{name}`{}",
            suggestion(&name, builtins().map(|builtin| builtin.name()))
        ),
    }
}

/// Puts the flags in place of what the config names, and opens the code that either names.
pub(super) fn read_flags(parts: &mut Parts) -> Result<()> {
    let (sources, config) = (parts.sources, &mut parts.config);
    config.override_with(sources);
    parts.project = Project::new(config.include_dirs.clone(), &config.defines, parts.python)?;
    parts.reference =
        config.source.as_ref().or(config.reference.as_ref()).map(|file| Code::read(file)).transpose()?;
    parts.initial = config.initial.as_deref().map(Code::read).transpose()?;
    parts.brief.one_file = config.source.is_some();
    for file in &config.kernels {
        let source = parts.project.read(file, &mut parts.notices)?;
        Plan::check_syntax(&source).map_err(bad_plan).with_context(|| file.display().to_string())?;
        parts.brief.library.push(source);
    }
    // Library kernels compute what the workload's own reference does, and nothing else.
    if sources.signature.is_some() || sources.reference.is_some() || parts.brief.one_file {
        parts.brief.library.clear();
    }
    Ok(())
}
