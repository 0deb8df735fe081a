//! Makes kopt processes that share a GPU take turns, so that none disturbs another's times.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::exec::Access;

pub(super) struct GpuLock {
    card: File,
    /// Held while waiting for the card, so that a stream of checks cannot keep a timing out for ever.
    queue: File,
}

impl GpuLock {
    pub(super) fn open(card: &str) -> Result<Self> {
        // Not `TMPDIR`, which schedulers set apart for each job.
        let folder = if cfg!(unix) { PathBuf::from("/tmp") } else { std::env::temp_dir() };
        let open = |extension: &str| {
            let path = folder.join(format!("kopt-gpu-{card}.{extension}"));
            // Another user's file can be locked through a read-only handle.
            let file = File::create_new(&path).or_else(|_| File::open(&path));
            file.with_context(|| format!("cannot open the GPU's lock file {}", path.display()))
        };
        Ok(Self { card: open("lock")?, queue: open("queue")? })
    }

    /// Returns how long it waited. If it has to, it calls `waiting` first.
    pub(super) fn acquire(&self, access: Access, waiting: impl FnOnce()) -> Result<Duration> {
        let (start, alone) = (Instant::now(), access == Access::Alone);
        let first = self.queue.try_lock().is_ok();
        let mut locked = Ok(());
        if !first || if alone { self.card.try_lock() } else { self.card.try_lock_shared() }.is_err() {
            let _span = tracing::debug_span!("wait_for_gpu").entered();
            waiting();
            locked = if first { Ok(()) } else { self.queue.lock() }
                .and_then(|()| if alone { self.card.lock() } else { self.card.lock_shared() });
        }
        locked.and(self.queue.unlock()).context("cannot lock the GPU")?;
        Ok(start.elapsed())
    }

    pub(super) fn release(&self) {
        // Closing the file releases it too.
        let _ = self.card.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::Access::{Alone, Shared};
    use super::*;

    #[test]
    fn only_checks_share_the_card() {
        for (held, wanted) in [(Alone, Alone), (Alone, Shared), (Shared, Alone), (Shared, Shared)] {
            let [first, second] = [(); 2].map(|()| GpuLock::open("unit-test").unwrap());
            first.acquire(held, || {}).unwrap();
            let mut waited = false;
            let wait = || {
                waited = true;
                first.release();
            };
            second.acquire(wanted, wait).unwrap();
            assert_eq!(waited, (held, wanted) != (Shared, Shared), "{wanted:?} after {held:?}");
        }
    }

    #[test]
    fn a_later_check_does_not_overtake_a_timing() {
        let [checking, timing, later] = [(); 3].map(|()| GpuLock::open("unit-test-queue").unwrap());
        checking.acquire(Shared, || {}).unwrap();
        let (queued, is_queued) = std::sync::mpsc::channel();
        let timer = std::thread::spawn(move || timing.acquire(Alone, || queued.send(()).unwrap()).is_ok());
        is_queued.recv().unwrap();
        let mut waited = false;
        let wait = || {
            waited = true;
            checking.release();
        };
        later.acquire(Shared, wait).unwrap();
        assert!(waited && timer.join().unwrap());
    }
}
