//! The flags that name a workload's parts one by one.

use anyhow::Result;

use super::project::Project;
use crate::workload::parts::{Code, Parts};

/// Puts the flags in place of what the config names, and opens the code that either names.
pub(super) fn read(parts: &mut Parts) -> Result<()> {
    let (sources, config) = (parts.sources, &mut parts.config);
    config.override_with(sources);
    parts.project = Project::new(config.include_dirs.clone(), &config.defines)?;
    parts.reference =
        config.source.as_ref().or(config.reference.as_ref()).map(|file| Code::read(file)).transpose()?;
    parts.initial = config.initial.as_deref().map(Code::read).transpose()?;
    parts.brief.one_file = config.source.is_some();
    // Library kernels compute what the built-in reference does, and nothing else.
    if sources.signature.is_some() || sources.reference.is_some() || parts.brief.one_file {
        parts.brief.library.clear();
    }
    Ok(())
}
