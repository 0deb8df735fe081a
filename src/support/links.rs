//! Keeps a write inside its folder.

use std::path::Path;

use anyhow::{Result, ensure};

/// A link could lead a write anywhere.
pub(crate) fn refuse_links(folder: &Path, name: &str) -> Result<()> {
    for part in Path::new(name).ancestors().filter(|part| *part != "") {
        let path = folder.join(part);
        ensure!(
            !path.is_symlink(),
            "{} is a link to {}, and kopt does not write through links\nhelp: remove it, or put a copy in its place",
            path.display(),
            path.read_link().unwrap_or_default().display()
        );
    }
    Ok(())
}
