//! Writes files in a folder where a user may have changed them, or put others.
//!
//! A list in the folder holds the hash of each file as kopt wrote it. Only a file that still has that hash is
//! overwritten or deleted. Any other that is in the way moves to `kept/`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kopt_harness::support::blob;

use super::{create_folder, write_atomically};

const LIST: &str = ".kopt-written";
const KEPT: &str = "kept";

/// Locks the folder's list for as long as it lives.
pub(crate) struct OwnedFiles {
    folder: PathBuf,
    list: File,
    /// The latest is last. A hash is listed before its file is written, so a kill leaves a file with an earlier one.
    hashes: BTreeMap<String, Vec<String>>,
    notices: Vec<String>,
}

#[derive(PartialEq)]
enum Found {
    Nothing,
    Ours,
    Changed,
}

fn parse(list: &str) -> BTreeMap<String, Vec<String>> {
    let mut hashes = BTreeMap::<_, Vec<_>>::new();
    for (hash, name) in list.lines().filter_map(|line| line.split_once("  ")) {
        if Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
            hashes.entry(name.into()).or_default().push(hash.into());
        }
    }
    hashes
}

/// Whether kopt wrote these bytes under this name. It needs no right to write there.
pub(crate) fn wrote(folder: &Path, name: &str, bytes: &[u8]) -> bool {
    let list = fs::read_to_string(folder.join(LIST)).unwrap_or_default();
    parse(&list).get(name).is_some_and(|hashes| hashes.contains(&blob::hash(bytes)))
}

impl OwnedFiles {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        refuse_links(folder, LIST)?;
        let open = || -> std::io::Result<_> {
            fs::create_dir_all(Path::new(".").join(folder))?;
            let mut list = File::options().read(true).append(true).create(true).open(folder.join(LIST))?;
            // Some network file systems have no locks, and a race only moves a file to `kept/`.
            let (_, mut text) = (list.lock(), String::new());
            list.read_to_string(&mut text)?;
            Ok((list, text))
        };
        let (list, text) = open().with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { folder: folder.into(), list, hashes: parse(&text), notices: Vec::new() })
    }

    /// What the user must be told of files that they changed.
    pub(crate) fn notices(&self) -> &[String] {
        &self.notices
    }

    /// A file that was changed stays in its place unless there is something new to write there.
    pub(crate) fn write(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let hash = blob::hash(bytes);
        let is_old = self.hashes.get(name).and_then(|hashes| hashes.last()) == Some(&hash);
        match self.find(name, Some(&hash))? {
            Found::Changed if is_old => {
                let path = self.folder.join(name);
                self.notices.push(format!("{} has your changes, so kopt left it alone", path.display()));
                Ok(())
            }
            found => self.put(name, bytes, hash, found),
        }
    }

    /// For a file that must be kopt's version, whatever was done to it.
    pub(crate) fn replace(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let hash = blob::hash(bytes);
        let found = self.find(name, Some(&hash))?;
        self.put(name, bytes, hash, found)
    }

    /// Leaves alone a file that kopt never wrote.
    pub(crate) fn remove(&mut self, name: &str) -> Result<()> {
        if !self.hashes.contains_key(name) {
            return Ok(());
        }
        let path = self.folder.join(name);
        match self.find(name, None)? {
            Found::Nothing => {}
            Found::Ours => {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?
            }
            Found::Changed => self.move_aside(name)?,
        }
        self.hashes.remove(name);
        // Only an empty folder can go.
        let parents = Path::new(name).ancestors().skip(1).filter(|parent| *parent != "");
        parents.for_each(|parent| drop(fs::remove_dir(self.folder.join(parent))));
        Ok(())
    }

    /// Removes what kopt wrote earlier under any other name.
    pub(crate) fn keep_only<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let names = Vec::from_iter(names);
        let stale =
            Vec::from_iter(self.hashes.keys().filter(|name| !names.contains(&name.as_str())).cloned());
        stale.iter().try_for_each(|name| self.remove(name))
    }

    /// `wanted` is the hash of what is about to be written, which loses nothing by being there already.
    fn find(&mut self, name: &str, wanted: Option<&String>) -> Result<Found> {
        refuse_links(&self.folder, name.rsplit_once('/').map_or("", |(parent, _)| parent))?;
        let path = self.folder.join(name);
        let size = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Nothing),
            Ok(found) if found.is_file() => found.len(),
            _ => return Ok(Found::Changed),
        };
        let hash = File::open(&path).and_then(|file| blob::copy(file, std::io::sink()));
        let hash = hash.with_context(|| format!("cannot read {}", path.display()))?;
        let is_listed = self.hashes.get(name).is_some_and(|hashes| hashes.contains(&hash));
        // An empty file is what a power cut leaves.
        Ok(if is_listed || wanted == Some(&hash) || size == 0 { Found::Ours } else { Found::Changed })
    }

    fn put(&mut self, name: &str, bytes: &[u8], hash: String, found: Found) -> Result<()> {
        if found == Found::Changed {
            self.move_aside(name)?;
        }
        let path = self.folder.join(name);
        let hashes = self.hashes.entry(name.into()).or_default();
        if hashes.last() != Some(&hash) {
            let line = format!("{hash}  {name}\n");
            self.list
                .write_all(line.as_bytes())
                .with_context(|| format!("cannot write {}", path.display()))?;
            hashes.push(hash);
        }
        if let Some(parent) = path.parent().filter(|_| name.contains('/')) {
            create_folder(parent)?;
        }
        write_atomically(&path, bytes)?;
        hashes.drain(..hashes.len() - 1);
        Ok(())
    }

    fn move_aside(&mut self, name: &str) -> Result<()> {
        refuse_links(&self.folder, KEPT)?;
        let (path, kept, flat) = (self.folder.join(name), self.folder.join(KEPT), name.replace('/', "-"));
        let mut names = (1..).map(|number| kept.join(format!("{number}-{flat}")));
        let free = names.find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
        fs::create_dir_all(&kept)
            .and_then(|()| fs::rename(&path, &free))
            .with_context(|| format!("cannot move {} to {}", path.display(), free.display()))?;
        let why =
            if self.hashes.contains_key(name) { "has your changes" } else { "may have changes of yours" };
        self.notices.push(format!("{} {why}, so it is kept as {}", path.display(), free.display()));
        Ok(())
    }
}

impl Drop for OwnedFiles {
    /// Shortens the list. If this fails, later writes move more to `kept/` than they need to.
    fn drop(&mut self) {
        let lines = self.hashes.iter().flat_map(|(name, hashes)| hashes.iter().map(move |hash| (hash, name)));
        let text: String = lines.map(|(hash, name)| format!("{hash}  {name}\n")).collect();
        if self.list.metadata().is_ok_and(|found| found.len() != text.len() as u64) {
            // Written over the old lines, since emptying the file first would let a kill lose them all.
            let _ = File::options().write(true).open(self.folder.join(LIST)).and_then(|mut file| {
                file.write_all(text.as_bytes())?;
                file.set_len(text.len() as u64)
            });
        }
        let _ = self.list.unlock();
    }
}

/// Keeps a write inside its folder. A link could lead a write anywhere.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unchanged_files_of_kopts_are_overwritten_or_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (open, path) = (|| OwnedFiles::open(folder.path()).unwrap(), |name| folder.path().join(name));
        let read = |name| fs::read_to_string(path(name)).ok();
        for name in ["a", "edited", "sub/b", "sub/stale"] {
            open().write(name, b"first").unwrap();
        }
        for name in ["edited", "sub/stale", "theirs", "taken"] {
            fs::write(path(name), name).unwrap();
        }
        open().write("edited", b"first").unwrap();
        assert_eq!(read("edited").unwrap(), "edited", "there is nothing new to write");

        let mut owned = open();
        ["a", "edited", "taken"].iter().for_each(|name| owned.write(name, b"second").unwrap());
        owned.keep_only(["a", "edited", "taken"]).unwrap();
        owned.remove("theirs").unwrap();
        assert_eq!(owned.notices().len(), 3);
        let names = ["a", "edited", "kept/1-edited", "kept/1-taken", "kept/1-sub-stale", "theirs"];
        assert_eq!(
            names.map(|name| read(name).unwrap()),
            ["second", "second", "edited", "taken", "sub/stale", "theirs"]
        );
        assert!(!path("sub").exists());
        drop(owned);
        assert!(wrote(folder.path(), "a", b"second") && !wrote(folder.path(), "a", b"first"));
    }

    #[cfg(unix)]
    #[test]
    fn neither_a_link_nor_the_list_leads_outside() {
        let root = tempfile::tempdir().unwrap();
        let (folder, outside) = (root.path().join("run"), root.path().join("mine"));
        fs::create_dir(&folder).unwrap();
        fs::write(&outside, "mine").unwrap();
        let hash = blob::hash(b"mine");
        fs::write(folder.join(LIST), format!("{hash}  ../mine\n{hash}  file\n")).unwrap();
        std::os::unix::fs::symlink(&outside, folder.join("file")).unwrap();
        std::os::unix::fs::symlink(root.path(), folder.join("up")).unwrap();
        let mut owned = OwnedFiles::open(&folder).unwrap();
        owned.write("file", b"new").unwrap();
        assert!(owned.write("up/mine", b"new").unwrap_err().to_string().contains("is a link"));
        owned.keep_only([]).unwrap();
        assert_eq!(fs::read_to_string(outside).unwrap(), "mine");
    }
}
