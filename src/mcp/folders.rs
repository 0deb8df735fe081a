//! The files that a client may name: those in the folders that the user gave.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::arguments::Open;
use crate::workload::{CUBLAS, Sources};

pub(crate) struct Folders(Vec<PathBuf>);

impl Folders {
    /// The current folder, and these.
    pub(crate) fn new(others: &[PathBuf]) -> Result<Self> {
        let whole = |folder: &Path| {
            let found = folder.canonicalize().ok().filter(|found| found.is_dir());
            found.with_context(|| format!("{} is not a folder\nhelp: check --allow-dir", folder.display()))
        };
        others
            .iter()
            .map(PathBuf::as_path)
            .chain([Path::new(".")])
            .map(whole)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Links are followed. The error does not tell whether a file outside exists.
    pub(super) fn check(&self, path: &Path) -> Result<()> {
        self.require(self.hold(path), path)
    }

    /// For a path whose end may have yet to be made.
    pub(super) fn check_new(&self, path: &Path) -> Result<()> {
        let whole = Path::new(".").join(path);
        let there = whole.ancestors().find(|part| part.symlink_metadata().is_ok());
        let only_descends = |rest: &Path| rest.components().all(|part| matches!(part, Component::Normal(_)));
        let is_within = |there| self.hold(there) && whole.strip_prefix(there).is_ok_and(only_descends);
        self.require(!path.as_os_str().is_empty() && there.is_some_and(is_within), path)
    }

    fn hold(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|found| self.0.iter().any(|folder| found.starts_with(folder)))
    }

    fn require(&self, is_within: bool, path: &Path) -> Result<()> {
        ensure!(
            is_within,
            "{} is not found within {}\nhelp: check the path, or have the user add its folder to `kopt mcp` with --allow-dir",
            path.display(),
            self.0.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(" or ")
        );
        Ok(())
    }

    /// A workload may lie anywhere, since it is read as someone else's.
    pub(super) fn sources(&self, open: Open) -> Result<Sources> {
        ensure!(
            open != Open { language: open.language, ..Open::default() },
            "nothing is named\nhelp: give `workload`, `reference`, `source` or `description`"
        );
        ensure!(
            open.source.is_none() || (open.reference.is_none() && open.initial_kernel.is_none()),
            "`source` is the reference and the initial kernel\nhelp: leave out `reference` and `initial_kernel`, or `source`"
        );
        let baseline = open.baseline.iter().filter(|name| name.as_os_str() != CUBLAS);
        let files =
            [&open.reference, &open.source, &open.initial_kernel, &open.input_cases].into_iter().flatten();
        files.chain(baseline).chain(&open.include_dirs).try_for_each(|path| self.check(path))?;
        Ok(Sources {
            workload: open.workload,
            description: open.description,
            reference: open.reference,
            source: open.source,
            functions: open.functions,
            initial_kernel: open.initial_kernel,
            signature: open.signature,
            input_cases: open.input_cases,
            baseline: open.baseline,
            include_dir: open.include_dirs,
            defines: open.defines,
            fix: open.fix,
            allclose: open.allclose,
            by_agent: true,
            ..Sources::default()
        })
    }
}
