//! Keeps two kopts from working in one place.

use std::fs::{File, TryLockError};
use std::path::Path;

use anyhow::{Result, bail};

/// A file, locked for as long as this lives.
pub(crate) struct DirLock(pub File);

impl DirLock {
    /// Some network file systems have no locks at all, which is no reason to refuse the work.
    pub(crate) fn take(file: File, folder: &Path) -> Result<Self> {
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!(
                "another kopt is working on {}\nhelp: wait for it, or stop it with Ctrl-C",
                folder.display()
            );
        }
        Ok(Self(file))
    }
}

impl Drop for DirLock {
    /// Closing is not enough: a child that another thread is starting has a copy of the file for a moment.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_file_does_not_keep_the_lock() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let take = || DirLock::take(file.reopen().unwrap(), file.path());
        let hold = take().unwrap();
        let _copy = hold.0.try_clone().unwrap();
        assert!(take().is_err());
        drop(hold);
        assert!(take().is_ok());
    }
}
