//! Temporary folders that do not pile up when their owner is killed.
//!
//! The owner locks its folder, and the system drops that lock however the owner ends. Whoever makes a
//! folder first removes those of its kind that nobody holds. A name ends in a checksum, so that no folder
//! that a person named, copied or renamed is taken for one of these.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::{Builder, TempDir};

use crate::support::blob;

/// Removed when it is dropped, or else by the next of its kind.
pub struct TempFolder {
    folder: TempDir,
    _lock: Option<File>,
}

impl TempFolder {
    /// In the system's temporary folder, where only this user may read it.
    pub fn private() -> Result<Self> {
        #[cfg_attr(not(unix), expect(unused_mut))]
        let mut builder = Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let parent = std::env::temp_dir();
        Self::make(builder, &parent, "kopt-")
            .with_context(|| format!("cannot make a temporary folder in {}; check TMPDIR", parent.display()))
    }

    /// With ordinary permissions, for a folder that is renamed once it is complete.
    pub fn within(parent: &Path, prefix: &str) -> io::Result<Self> {
        Self::make(Builder::new(), parent, prefix)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn make(builder: Builder, parent: &Path, prefix: &str) -> io::Result<Self> {
        sweep(parent, prefix);
        loop {
            let stem = format!("{prefix}{:016x}", RandomState::new().hash_one(std::process::id()));
            let folder = builder.clone().prefix(&with_checksum(&stem)).rand_bytes(0).tempdir_in(parent)?;
            // Where a folder cannot be opened or locked, it cannot be swept either.
            let lock = File::open(folder.path()).ok();
            let contested = matches!(lock.as_ref().map(File::try_lock), Some(Err(TryLockError::WouldBlock)));
            // Another process's sweep may have come between the making and the locking.
            if !contested && folder.path().exists() {
                return Ok(Self { folder, _lock: lock });
            }
        }
    }
}

/// A shared file system may keep each machine's locks to itself, so each knows only its own names.
fn with_checksum(stem: &str) -> String {
    format!("{stem}-{}", &blob::hash(&[&host_name(), stem.as_bytes()].concat())[..8])
}

fn sweep(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix)
            && name.rsplit_once('-').is_some_and(|(stem, _)| with_checksum(stem) == name)
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn host_name() -> [u8; 256] {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut name = [0; 256];
    #[cfg(unix)]
    // SAFETY: the length is the buffer's own.
    unsafe {
        libc::gethostname(name.as_mut_ptr().cast(), name.len());
    }
    name
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_an_abandoned_folder_of_kopts_own_is_swept() {
        let parent = tempfile::tempdir().unwrap();
        let make = || TempFolder::within(parent.path(), "kopt-").unwrap();
        let (held, abandoned) = (make(), make().path().display().to_string());
        let stem = abandoned.rsplit_once('-').unwrap().0;
        let users =
            [format!("{abandoned}.bak"), format!("{abandoned}-2"), format!("{stem}-backup"), stem.into()];
        users.iter().chain([&abandoned]).for_each(|folder| fs::create_dir(folder).unwrap());
        make();
        assert!(!Path::new(&abandoned).exists() && held.path().exists());
        assert!(users.iter().all(|folder| Path::new(folder).exists()));
    }
}
