//! The file beside a workload's run. It says what the run was made from, and whoever works on the run locks it.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::list::Item;
use crate::journal::Run;
use crate::support::DirLock;

const NAME: &str = "workload.sha256";

/// `None` where no batch has tried a workload in this folder.
pub(crate) fn made_from(folder: &Path) -> Option<String> {
    std::fs::read_to_string(folder.join(NAME)).ok().filter(|text| !text.is_empty())
}

/// Keeps two commands from both starting the run.
pub(crate) fn claim(item: &Item, folder: &Path, run: &Path) -> Result<DirLock> {
    let open = || {
        std::fs::create_dir_all(folder)?;
        File::options().write(true).create(true).truncate(false).open(folder.join(NAME))
    };
    let file = open()
        .with_context(|| format!("cannot write in {}; choose another --results-dir", folder.display()))?;
    let mut hold = DirLock::take(file, folder)?;
    if !Run::exists(run) {
        hold.0.set_len(0)?;
        hold.0.write_all(item.fingerprint().as_bytes())?;
    }
    Ok(hold)
}
