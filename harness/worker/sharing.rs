//! Lets runs use one card at the same time, and still has each of them timed alone.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::exec::CardUse;

const VARIABLE: &str = "KOPT_GPU_SHARE";

/// A run's part of a card that it shares.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Share {
    /// The memory that it plans with.
    pub(crate) bytes: u64,
    /// Where the lock files are.
    pub(crate) folder: PathBuf,
}

impl Share {
    /// `None` unless the client has `given` its bytes, or the user asks for it.
    pub(super) fn chosen(given: Option<u64>, folder: PathBuf) -> Result<Option<Self>> {
        if let Some(bytes) = given {
            return Ok(Some(Self { bytes, folder }));
        }
        let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
        let gib = text.to_str().and_then(|text| text.trim().parse::<f64>().ok()).filter(|gib| *gib > 0.0);
        let gib = gib.with_context(|| {
            format!(
                "{VARIABLE} is {text:?}\nhelp: give the GiB of the card that this run may use, such as 16"
            )
        })?;
        Ok(Some(Self { bytes: (gib * f64::from(1 << 30)) as u64, folder }))
    }
}

/// The card's lock file with this extension. Another user's can be locked through a read-only handle.
pub(super) fn lock_file(folder: &Path, card: &str, extension: &str) -> Result<(File, PathBuf)> {
    let path = folder.join(format!("kopt-gpu-{card}.{extension}"));
    let file = File::create_new(&path).or_else(|_| File::open(&path)).map_err(|error| {
        anyhow!(
            "cannot open the lock file {}: {error}\nhelp: set KOPT_LOCK_DIR to an existing folder that you can write to",
            path.display()
        )
    })?;
    Ok((file, path))
}

/// Held for one stage at a time, by any number of runs that check or by one that times.
pub(super) struct StageLock {
    card: File,
    /// Whoever waits for the card holds this, so that a stream of checks cannot keep a timing out.
    entrance: File,
}

impl StageLock {
    pub(super) fn open(folder: &Path, card: &str) -> Result<Self> {
        Ok(Self {
            card: lock_file(folder, card, "stage")?.0,
            entrance: lock_file(folder, card, "entrance")?.0,
        })
    }

    pub(super) fn enter(&self, card_use: CardUse) -> std::io::Result<()> {
        self.leave()?;
        let take = match card_use {
            CardUse::Brief => return Ok(()),
            CardUse::Untimed => File::lock_shared,
            CardUse::Timed => File::lock,
        };
        self.entrance.lock()?;
        take(&self.card).and(self.entrance.unlock())
    }

    pub(super) fn leave(&self) -> std::io::Result<()> {
        self.card.unlock()
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::sync::Mutex;

    use super::*;

    #[test]
    fn a_missing_folder_is_told_with_its_cause_and_then_the_help() {
        let folder = tempfile::tempdir().unwrap();
        let said = format!("{:#}", lock_file(&folder.path().join("missing"), "card", "lock").unwrap_err());
        assert!(said.contains("(os error 2)\nhelp: ") && said.ends_with("write to"), "{said}");
    }

    #[test]
    fn a_timing_waits_for_checks_under_way_and_later_checks_wait_for_it() {
        let (folder, order) = (tempfile::tempdir().unwrap(), Mutex::new(Vec::new()));
        let [first, second, timing, later] =
            [(); 4].map(|()| StageLock::open(folder.path(), "card").unwrap());
        first.enter(CardUse::Untimed).unwrap();
        second.enter(CardUse::Untimed).unwrap();
        let take = |lock: &StageLock, card_use, name| {
            lock.enter(card_use).unwrap();
            order.lock().unwrap().push(name);
            lock.leave().unwrap();
        };
        std::thread::scope(|scope| {
            scope.spawn(|| take(&timing, CardUse::Timed, "timing"));
            while first.entrance.try_lock().is_ok() {
                first.entrance.unlock().unwrap();
                std::thread::yield_now();
            }
            scope.spawn(|| take(&later, CardUse::Untimed, "later check"));
            take(&second, CardUse::Brief, "compiling");
            order.lock().unwrap().push("first check");
            first.leave().unwrap();
        });
        assert_eq!(*order.lock().unwrap(), ["compiling", "first check", "timing", "later check"]);
    }
}
