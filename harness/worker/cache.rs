//! What a worker keeps on disk between runs: compiled code, and each card's ceilings.
//!
//! It only saves time, so an entry that cannot be read or written is simply a miss.

use std::path::PathBuf;
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::Machine;
use crate::lang::cuda::cache_dir;
use crate::support::blob;
use crate::support::process::this_program;

/// Compiled code is spread over 256 folders, which keeps it near 512 MiB with no walk over all of it.
const FOLDER_BYTES: u64 = 2 << 20;

pub(super) struct Cache(PathBuf);

impl Cache {
    /// `key` holds the source, the options, the architecture and the compiler. kopt's own executable is
    /// part of it too, since the stand-in headers are inside.
    pub(super) fn of_compile(key: &impl Serialize) -> Self {
        let build = this_program()
            .ok()
            .and_then(|path| path.metadata().ok())
            .map(|file| (file.len(), file.modified().ok()));
        let hash = blob::hash(&serde_json::to_vec(&(key, build)).unwrap_or_default());
        Self(cache_dir().join("cubins").join(&hash[..2]).join(hash))
    }

    pub(super) fn of_card(machine: &Machine) -> Self {
        Self(cache_dir().join("ceilings").join(format!(
            "{}-{}.json",
            machine.device.id,
            env!("CARGO_PKG_VERSION")
        )))
    }

    #[cfg(test)]
    pub(super) fn at(file: PathBuf) -> Self {
        Self(file)
    }

    pub(super) fn get<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()
    }

    pub(super) fn put(&self, value: &impl Serialize) {
        if let Err(error) = self.write(value) {
            tracing::debug!("cannot write {}: {error}", self.0.display());
        }
    }

    /// The entry appears by a rename, after the oldest of its neighbours have made room.
    fn write(&self, value: &impl Serialize) -> std::io::Result<()> {
        let folder = self.0.parent().unwrap_or(&self.0);
        std::fs::create_dir_all(folder)?;
        let described = |entry: std::fs::DirEntry| {
            entry
                .metadata()
                .ok()
                .map(|file| (file.modified().unwrap_or(SystemTime::UNIX_EPOCH), file.len(), entry.path()))
        };
        let mut entries: Vec<_> = std::fs::read_dir(folder)?.flatten().filter_map(described).collect();
        entries.sort_by(|a, b| b.cmp(a));
        let mut kept = 0;
        for (_, bytes, path) in entries {
            kept += bytes;
            if kept > FOLDER_BYTES {
                let _ = std::fs::remove_file(path);
            }
        }
        let file = tempfile::NamedTempFile::new_in(folder)?;
        std::fs::write(file.path(), serde_json::to_vec(value)?)?;
        file.persist(&self.0).map(drop).map_err(|error| error.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_tell_entries_apart_and_old_or_damaged_ones_are_misses() {
        assert_ne!(Cache::of_compile(&("source", 80)).0, Cache::of_compile(&("source", 90)).0);
        let folder = tempfile::tempdir().unwrap();
        let [large, small] = ["large", "small"].map(|name| Cache(folder.path().join(name)));
        large.put(&"x".repeat(FOLDER_BYTES as usize));
        assert!(large.get::<String>().is_some());
        small.put(&7);
        assert_eq!((large.get::<String>(), small.get()), (None, Some(7)));
        std::fs::write(&small.0, "{").unwrap();
        assert_eq!(small.get::<u32>(), None);
    }
}
