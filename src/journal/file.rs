//! The append-only file that is a run's only state.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::event::Entry;
use super::migrations::{Line, migrate};
use super::stored::read_line;
use crate::support::DirLock;

pub(super) const NAME: &str = "journal.jsonl";

/// Holds the run's lock for as long as it lives.
pub(super) struct Journal {
    file: DirLock,
    path: PathBuf,
    /// Where the last whole line ends.
    length: u64,
}

impl Journal {
    pub(super) fn open(folder: &Path) -> Result<(Self, Vec<Entry>)> {
        let path = folder.join(NAME);
        let file = File::options()
            .read(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let mut file = DirLock::take(file, folder)?;
        let mut bytes = Vec::new();
        file.0.read_to_end(&mut bytes).with_context(|| format!("cannot read {}", path.display()))?;
        let (events, length) = parse(&bytes, folder).with_context(|| path.display().to_string())?;
        Ok((Self { file, path, length: length as u64 }, events))
    }

    /// The line is on disk when this returns. If it fails, the journal is as it was.
    pub(super) fn append(&mut self, line: &str) -> Result<()> {
        let mut write = || {
            if self.file.0.metadata()?.len() != self.length {
                File::options().write(true).open(&self.path)?.set_len(self.length)?;
            }
            self.file.0.write_all(format!("{line}\n").as_bytes())?;
            self.file.0.sync_data()
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.length += line.len() as u64 + 1;
        Ok(())
    }
}

/// Takes no lock, so the run may be under way. A line that is still being written is left out.
pub(super) fn read(folder: &Path) -> Result<Vec<Entry>> {
    let path = folder.join(NAME);
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(parse(&bytes, folder).with_context(|| path.display().to_string())?.0)
}

pub(super) fn identity(folder: &Path) -> Result<String> {
    let mut first = String::new();
    BufReader::new(File::open(folder.join(NAME))?).read_line(&mut first)?;
    Ok(kopt_harness::support::blob::hash(first.trim().as_bytes()))
}

/// The events in the journal of the run in `folder`, and the length that holds them.
fn parse(bytes: &[u8], folder: &Path) -> Result<(Vec<Entry>, usize)> {
    let (lines, length) = whole_lines(bytes)?;
    let entry = |(number, json): Line| {
        read_line(&json).with_context(|| format!("line {number} is damaged, or a newer kopt wrote it"))
    };
    Ok((migrate(lines, folder)?.into_iter().map(entry).collect::<Result<_>>()?, length))
}

/// With the length that holds them. A last line that is torn never happened.
fn whole_lines(bytes: &[u8]) -> Result<(Vec<Line>, usize)> {
    let (mut lines, mut length) = (Vec::new(), 0);
    for (line, number) in bytes.split_inclusive(|byte| *byte == b'\n').zip(1..) {
        let json = serde_json::from_slice::<serde_json::Value>(
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line),
        );
        if length + line.len() == bytes.len() && (json.is_err() || !line.ends_with(b"\n")) {
            break;
        }
        length += line.len();
        if line.trim_ascii().is_empty() {
            continue;
        }
        let damaged = || {
            format!("line {number} is damaged\nhelp: delete it and the lines after it, to go on from there")
        };
        lines.push((number, json.with_context(damaged)?));
    }
    Ok((lines, length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::journal::stored::write_line;
    use crate::journal::{Event, State};

    fn seeded() -> ProptestConfig {
        ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    const FOLDER: &str = "tests/fixtures/run-format-1";

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_cut_anywhere_keeps_exactly_the_whole_lines(reasons in prop::collection::vec(any::<String>(), 1..6), cut: prop::sample::Index) {
            let events: Vec<Event> = reasons.into_iter().enumerate().map(|(call, reason)| Event::Refused { call, reason }).collect();
            let text: String = events.iter().map(|event| write_line(event, None).unwrap().to_string() + "\n").collect();
            let kept = &text.as_bytes()[..cut.index(text.len() + 1)];
            let whole = kept.iter().filter(|byte| **byte == b'\n').count();
            let (read, length) = parse(kept, FOLDER.as_ref()).unwrap();
            prop_assert_eq!(&Vec::from_iter(read.into_iter().map(|entry| entry.event)), &events[..whole]);
            prop_assert!(length == 0 || kept[length - 1] == b'\n');
        }

        #[test]
        fn lines_in_any_order_fold_or_fail_cleanly(picks in prop::collection::vec(any::<prop::sample::Index>(), 0..30)) {
            let events = read(FOLDER.as_ref()).unwrap();
            let shuffled = events.iter().take(1).chain(picks.iter().map(|pick| pick.get(&events))).cloned().collect();
            if let Ok(state) = State::fold(shuffled) {
                prop_assert!(state.best().is_none_or(|best| best.result.is_some()));
            }
        }
    }

    #[test]
    fn damage_before_the_last_line_is_not_skipped() {
        let error = whole_lines(b"{\"refu\n{\"refused\":{\"call\":0,\"reason\":\"\"}}\n").unwrap_err();
        assert!(error.to_string().contains("line 1 is damaged"), "{error}");
    }
}
