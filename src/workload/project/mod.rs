//! Makes one self-contained file of device code from a file of the user's own project.

mod headers;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use kopt_harness::lang::cuda::{extract_kernel, with_first_lines};
use kopt_harness::lang::triton::import::OwnFile;
use kopt_harness::lang::{Language, TRITON};
use kopt_harness::spec::{MAX_SOURCE_BYTES, blank_comments, words};

use super::code::read_source;
use super::paths::{folder_of, is_run};

/// What the project's build passes to its compiler.
#[derive(Default)]
pub(super) struct Project {
    include_dirs: Vec<PathBuf>,
    /// Each macro's name and value.
    defines: Vec<(String, String)>,
    /// The interpreter that the user named, which reads a Triton file.
    python: Option<String>,
}

pub(super) fn bad_plan(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}\nhelp: correct the file's `kopt:` lines")
}

/// Those that [`Project::bundle`] would copy into `text`, which is that of `file`.
pub(super) fn local_headers(text: &str, file: &Path, include_dirs: &[PathBuf]) -> Vec<PathBuf> {
    headers::inline(text, file, include_dirs).map(|inlined| inlined.copied).unwrap_or_default()
}

/// Those that [`Project::import`] would read for the Triton file `file`, whose text this is.
pub(super) fn local_imports(
    text: &str,
    file: &Path,
    folders: &[PathBuf],
    functions: Option<&[String]>,
    python: Option<&str>,
) -> Vec<PathBuf> {
    own_file(text, file, folders, functions).import(python).map(|imported| imported.files).unwrap_or_default()
}

fn own_file<'a>(
    text: &'a str,
    file: &'a Path,
    folders: &'a [PathBuf],
    functions: Option<&'a [String]>,
) -> OwnFile<'a> {
    OwnFile {
        file,
        text,
        folders,
        functions: functions.unwrap_or_default(),
        is_reference: functions.is_some(),
    }
}

impl Project {
    /// A later definition of a name replaces an earlier one.
    pub(super) fn new(include_dirs: Vec<PathBuf>, defines: &[String], python: Option<&str>) -> Result<Self> {
        for folder in &include_dirs {
            ensure!(
                folder.is_dir(),
                "{} is not a folder\nhelp: --include-dir takes a folder of headers",
                folder.display()
            );
        }
        let mut project = Self { include_dirs, defines: Vec::new(), python: python.map(Into::into) };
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
        self.bundle(&read_source(file)?, file, notices)
    }

    /// `text` is that of `file`. One that needs nothing of the project comes back as it is.
    pub(super) fn bundle(&self, text: &str, file: &Path, notices: &mut Vec<String>) -> Result<String> {
        if Language::of(text) == &TRITON {
            return self.import(text, file, None, notices);
        }
        within_limit(extract_kernel(&self.join(text, file, notices)?), file)
    }

    /// The device code of a Triton file. A reference comes with the `functions` that are meant.
    pub(super) fn import(
        &self,
        text: &str,
        file: &Path,
        functions: Option<&[String]>,
        notices: &mut Vec<String>,
    ) -> Result<String> {
        let own = own_file(text, file, &self.include_dirs, functions);
        let imported = own.import(self.python.as_deref()).with_context(|| file.display().to_string())?;
        notices.extend(imported.notices.iter().map(|notice| format!("{}: {notice}", file.display())));
        within_limit(imported.text, file)
    }

    /// The text with its macros and its headers, and its host code still.
    pub(super) fn join(&self, text: &str, file: &Path, notices: &mut Vec<String>) -> Result<String> {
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
        Ok(with_first_lines(&inlined.text, &defines.collect::<String>()))
    }
}

pub(super) fn within_limit(device_code: String, file: &Path) -> Result<String> {
    ensure!(
        device_code.len() <= MAX_SOURCE_BYTES,
        "{}: with its headers, its device code is larger than the limit of 1 MiB\n\
         help: include only what the kernel needs, or name one kernel with --function",
        file.display()
    );
    Ok(device_code)
}
