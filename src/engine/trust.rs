//! Which of the commands and addresses in a run this user gave.
//!
//! A run directory may be someone else's, so the record is kept outside it, among the user's own data. Each
//! entry is an empty file, named by a hash of the run's identity and of what was given.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kopt_harness::support::blob;

use crate::journal::Run;
use crate::support::Env;

pub(crate) struct Trust {
    folder: Option<PathBuf>,
    run: String,
}

impl Trust {
    pub(crate) fn of(run: &Run, env: &Env) -> Self {
        // A `.env` may have come with the run, so it cannot say where the record is.
        let own = env.get("KOPT_DATA_DIR").filter(|_| !env.is_from_file("KOPT_DATA_DIR"));
        let data = own.map(PathBuf::from).or(dirs::data_dir().map(|data| data.join("kopt")));
        Self { folder: data.map(|data| data.join("given")), run: run.identity.clone() }
    }

    fn entry(&self, kind: &str, value: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(blob::hash([&self.run, kind, value].join("\0").as_bytes())))
    }

    pub(crate) fn has(&self, kind: &str, value: &str) -> bool {
        self.entry(kind, value).is_some_and(|entry| entry.exists())
    }

    pub(crate) fn add(&self, kind: &str, value: &str) -> Result<()> {
        let (folder, entry) =
            self.folder.as_ref().zip(self.entry(kind, value)).context("this user has no data folder")?;
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(entry, ""))
            .with_context(|| format!("cannot write in {}", folder.display()))
    }
}
