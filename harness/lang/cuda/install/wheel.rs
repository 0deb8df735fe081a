//! Downloads one wheel, checks it, and takes out the libraries and headers.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use zip::ZipArchive;

use super::index::{Index, Wheel};
use crate::support::blob;

impl Wheel {
    /// A nameless file in `folder`, which goes away when it is dropped.
    pub(super) fn download(&self, index: &Index, folder: &Path) -> Result<File> {
        let mut file = tempfile::tempfile_in(folder)?;
        let hash = blob::copy(index.get(self.url.clone(), "*/*")?, &mut file)?;
        ensure!(
            hash.eq_ignore_ascii_case(&self.sha256),
            "its SHA-256 is {hash}, but the index says {}",
            self.sha256
        );
        Ok(file)
    }
}

/// Creates plain files only, so no entry can lead a later one out of `folder`.
pub(super) fn unpack(archive: File, folder: &Path) -> Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(archive))?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let Some(path) = destination(entry.name()).filter(|_| entry.is_file()) else { continue };
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        io::copy(&mut entry, &mut File::create(path)?)?;
    }
    Ok(())
}

/// Where a wanted entry goes: the headers, NVRTC's two libraries and NVIDIA's licence.
fn destination(name: &str) -> Option<PathBuf> {
    let parts: Vec<&str> = name.split('/').collect();
    let is_plain =
        |part: &&str| !part.is_empty() && !part.ends_with(['.', ' ']) && !part.contains(['\\', ':']);
    let is_nvrtc = |file: &str| file.contains("nvrtc") && !file.contains(".alt.") && !file.contains("static");
    let wanted = match parts[..] {
        ["nvidia", _, "include", .., file] => !file.ends_with(".py"),
        ["nvidia", _, "lib" | "bin", .., file] => is_nvrtc(file),
        [package, .., file] => package.ends_with(".dist-info") && file.eq_ignore_ascii_case("license.txt"),
        _ => false,
    };
    (wanted && parts.iter().all(is_plain)).then(|| parts.iter().collect())
}
