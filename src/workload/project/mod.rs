//! Makes one self-contained file of device code from a file of the user's own project.

mod declarations;
mod headers;
mod host;
mod tables;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use kopt_harness::spec::{MAX_SOURCE_BYTES, blank_comments, words};

pub(super) use tables::check_tables;

use super::paths::folder_of;
use crate::journal::Run;
use crate::support::read_text;

/// What the project's build passes to its compiler.
pub(super) struct Project {
    include_dirs: Vec<PathBuf>,
    /// Each macro's name and value.
    defines: Vec<(String, String)>,
}

/// Those that [`Project::bundle`] would copy into `text`, which is that of `file`.
pub(super) fn local_headers(text: &str, file: &Path, include_dirs: &[PathBuf]) -> Vec<PathBuf> {
    headers::inline(text, file, include_dirs, &mut Vec::new()).map(|(_, copied)| copied).unwrap_or_default()
}

impl Project {
    /// A later definition of a name replaces an earlier one.
    pub(super) fn new(include_dirs: Vec<PathBuf>, defines: &[String]) -> Result<Self> {
        for folder in &include_dirs {
            ensure!(
                folder.is_dir(),
                "{} is not a folder\nhelp: --include-dir takes a folder of headers",
                folder.display()
            );
        }
        let mut project = Self { include_dirs, defines: Vec::new() };
        for define in defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            let is_name = words(name).next() == Some(name) && !name.starts_with(|c: char| c.is_ascii_digit());
            ensure!(
                is_name && !value.contains(['\n', '\r']) && !value.ends_with('\\'),
                "`{define}` is not a macro's definition\nhelp: write -D NAME or -D NAME=VALUE, on one line"
            );
            project.defines.retain(|(known, _)| known != name);
            project.defines.push((name.into(), value.into()));
        }
        Ok(project)
    }

    pub(super) fn read(&self, file: &Path, notices: &mut Vec<String>) -> Result<String> {
        self.bundle(&read_text(file, MAX_SOURCE_BYTES as u64)?, file, notices)
    }

    /// `text` is that of `file`. One that needs nothing of the project comes back as it is.
    pub(super) fn bundle(&self, text: &str, file: &Path, notices: &mut Vec<String>) -> Result<String> {
        let (source, _) = headers::inline(text, file, &self.include_dirs, notices)?;
        let code = blank_comments(&source);
        // The system's headers test NDEBUG and reserved names, and one macro's value may name another.
        let values = self.defines.iter().flat_map(|(_, value)| words(value));
        let used: HashSet<&str> = words(&code).chain(values).chain(["NDEBUG"]).collect();
        // A run's files have their macros already, and another value would change what is right.
        let is_frozen = Run::exists(folder_of(file));
        let defines = self
            .defines
            .iter()
            .filter(|(name, _)| !is_frozen && (used.contains(name.as_str()) || name.starts_with('_')));
        // The guard lets a `tune` line take the name over.
        let defines =
            defines.map(|(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n"));
        let source = host::comment_out(&(defines.collect::<String>() + &source));
        ensure!(source.len() <= MAX_SOURCE_BYTES, headers::too_large(file));
        Ok(source)
    }
}
