//! Makes one self-contained file of device code from a file of the user's own project.

mod declarations;
mod headers;
mod host;
mod tables;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kopt_harness::lang::{CUDA, Language};
use kopt_harness::spec::{MAX_SOURCE_BYTES, Plan, blank_comments, words};

use crate::workload::parts::{Code, Parts};
use crate::workload::paths::{folder_of, is_run};

/// What the project's build passes to its compiler.
#[derive(Default)]
pub(in crate::workload) struct Project {
    include_dirs: Vec<PathBuf>,
    /// Each macro's name and value.
    defines: Vec<(String, String)>,
}

pub(super) fn read(parts: &mut Parts) -> Result<()> {
    for code in parts.reference.iter_mut().chain(&mut parts.initial) {
        // The user's line numbers hold only until something is put into the file.
        Plan::check_syntax(&code.text).map_err(bad_plan).with_context(|| code.name())?;
        code.text = parts.project.bundle(&code.text, &code.file, &mut parts.notices)?;
    }
    // A run's reference was accepted when the run began, and must go on opening.
    if let Some(code) = parts.reference.as_ref().filter(|code| !is_run(folder_of(&code.file))) {
        parts.notices.extend(tables::check_tables(&code.text).with_context(|| code.name())?);
    }
    Ok(())
}

pub(in crate::workload) fn bad_plan(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}\nhelp: correct the file's `// kopt:` lines")
}

/// Those that [`Project::bundle`] would copy into `text`, which is that of `file`.
pub(in crate::workload) fn local_headers(text: &str, file: &Path, include_dirs: &[PathBuf]) -> Vec<PathBuf> {
    headers::inline(text, file, include_dirs).map(|inlined| inlined.copied).unwrap_or_default()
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

    pub(in crate::workload) fn read(&self, file: &Path, notices: &mut Vec<String>) -> Result<String> {
        self.bundle(&Code::read(file)?.text, file, notices)
    }

    /// `text` is that of `file`. One that is not CUDA, or needs nothing of the project, comes back as it is.
    fn bundle(&self, text: &str, file: &Path, notices: &mut Vec<String>) -> Result<String> {
        if Language::of(text) != &CUDA {
            return Ok(text.into());
        }
        let mut inlined = headers::inline(text, file, &self.include_dirs)?;
        notices.append(&mut inlined.notices);
        let code = blank_comments(&inlined.text);
        // The system's headers test NDEBUG and reserved names, and one macro's value may name another.
        let values = self.defines.iter().flat_map(|(_, value)| words(value));
        let used: HashSet<&str> = words(&code).chain(values).chain(["NDEBUG"]).collect();
        // A run's files have their macros already, and another value would change what is right.
        let is_frozen = is_run(folder_of(file));
        let defines = self
            .defines
            .iter()
            .filter(|(name, _)| !is_frozen && (used.contains(name.as_str()) || name.starts_with('_')));
        // The guard lets a `tune` line take the name over.
        let defines =
            defines.map(|(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n"));
        let source = host::comment_out(&(defines.collect::<String>() + &inlined.text));
        ensure!(source.len() <= MAX_SOURCE_BYTES, headers::too_large(file));
        Ok(source)
    }
}
