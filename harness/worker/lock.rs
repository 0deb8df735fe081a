//! Makes kopt processes that share a GPU take turns, so that neither disturbs the other's times.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub(super) struct GpuLock(File);

impl GpuLock {
    pub(super) fn open(card: &str) -> Result<Self> {
        // Not `TMPDIR`, which schedulers set apart for each job.
        let folder = if cfg!(unix) { PathBuf::from("/tmp") } else { std::env::temp_dir() };
        let path = folder.join(format!("kopt-gpu-{card}.lock"));
        // Another user's file can be locked through a read-only handle.
        let file = File::create_new(&path).or_else(|_| File::open(&path));
        file.map(Self).with_context(|| format!("cannot open the GPU's lock file {}", path.display()))
    }

    /// Calls `waiting` first if another process holds the lock.
    pub(super) fn acquire(&self, waiting: impl FnOnce()) -> Result<()> {
        if self.0.try_lock().is_err() {
            waiting();
            self.0.lock().context("cannot lock the GPU")?;
        }
        Ok(())
    }

    pub(super) fn release(&self) {
        // Closing the file releases it too.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_holder_waits_for_the_first() {
        let (first, second) = (GpuLock::open("unit-test").unwrap(), GpuLock::open("unit-test").unwrap());
        first.acquire(|| {}).unwrap();
        let mut waited = false;
        second
            .acquire(|| {
                waited = true;
                first.release();
            })
            .unwrap();
        assert!(waited);
    }
}
