//! The workloads in `examples/`, which are embedded in the binary.

use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

static EXAMPLES: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples");

pub(crate) struct Builtin(&'static Dir<'static>);

pub(crate) fn builtins() -> impl Iterator<Item = Builtin> {
    EXAMPLES.dirs().map(Builtin)
}

impl Builtin {
    pub(crate) fn name(&self) -> &'static str {
        self.0.path().to_str().unwrap_or_default()
    }

    pub(crate) fn description(&self) -> Option<String> {
        let config: serde_json::Value =
            serde_json::from_slice(self.0.get_file(self.0.path().join("config.json"))?.contents()).ok()?;
        Some(config["workload"]["description"].as_str()?.into())
    }

    /// In the order of their file names.
    pub(crate) fn kernels(&self) -> Vec<String> {
        let mut files: Vec<_> =
            self.0.get_dir(self.0.path().join("kernels")).into_iter().flat_map(Dir::files).collect();
        files.sort_by_key(|file| file.path());
        files
            .into_iter()
            .filter_map(|file| file.contents_utf8())
            .map(|source| source.replace("\r\n", "\n"))
            .collect()
    }

    /// Writes the workload's own files into `folder`, to be loaded like any other.
    pub(super) fn unpack(&self, folder: &Path) -> Result<()> {
        let write = |file: &include_dir::File| {
            std::fs::write(folder.join(file.path().file_name().unwrap_or_default()), file.contents())
        };
        self.0
            .files()
            .try_for_each(write)
            .context("cannot unpack the built-in workload into a temporary folder; check TMPDIR")
    }
}
