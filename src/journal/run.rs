//! A run directory, with its journal and its blobs.

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use kopt_harness::lang::Language;
use kopt_harness::support::temp_folder::TempFolder;

use super::event::{Entry, Stamp};
use super::file::{self as journal, Journal};
use super::migrations::FORMAT;
use super::stored::{Stored, read_line, write_line};
use super::{Candidate, Event, Proposal, Start, State};
use crate::settings::Settings;
use crate::support::{BadInput, Blobs, PARTIAL, Secrets, address, clean_json};
use crate::workload::Frozen;

/// Room for the longest reply and its journal line.
const RESERVE_BYTES: usize = (1 << 20) + (64 << 10);

pub(crate) struct Run {
    pub dir: PathBuf,
    pub blobs: Blobs,
    /// Absent if the run is only being read.
    journal: Option<Journal>,
    /// When it was opened, and the seconds that it had run by then.
    opened: (Instant, f64),
    state: State,
    pub secrets: Secrets,
    /// The hash of the journal's first line, which a move or a copy keeps.
    pub identity: String,
    /// Lines that reach the journal together, or not at all, with the state from before them.
    staged: Option<(Vec<String>, State)>,
}

impl Run {
    /// Takes the lowest free `run-NNN`. It appears by a rename, so it is never seen half made or taken twice.
    pub(crate) fn create(
        settings: &Settings,
        Start { mut brief, inherited }: Start,
        files: &Blobs,
        secrets: Secrets,
        before_it_appears: impl Fn(&Self),
    ) -> Result<Self> {
        let (results, settings) = (&settings.results_dir, storable(settings, &secrets));
        brief.description = secrets.redact_keys(&brief.description);
        refuse_key(&brief.to_json()?.to_string(), "the workload", &secrets)?;
        let make = || {
            std::fs::create_dir_all(results)?;
            let scratch = TempFolder::within(results, PARTIAL)?;
            let staging = scratch.path();
            let blobs = Blobs::create(staging)?;
            brief
                .cases
                .iter()
                .flat_map(|cases| cases.blobs())
                .chain(inherited.iter().map(|proposal| proposal.source.as_str()))
                .try_for_each(|hash| blobs.adopt(files, hash))?;
            let started = Event::Started {
                format: FORMAT,
                kopt_version: env!("CARGO_PKG_VERSION").into(),
                settings,
                brief: Box::new(Start { brief, inherited }),
            };
            std::fs::File::create(staging.join(journal::NAME))?;
            Journal::open(staging)?.0.append(&line_of(&started, 0.0, &secrets)?.0)?;
            before_it_appears(&Self::read(staging, secrets.clone())?);
            for number in 1.. {
                let dir = results.join(format!("run-{number:03}"));
                let taken = || dir.symlink_metadata().is_ok();
                match if taken() { continue } else { std::fs::rename(staging, &dir) } {
                    Ok(()) => return Ok(dir),
                    Err(error) => ensure!(taken(), error),
                }
            }
            anyhow::bail!("every run number is taken")
        };
        let failed = || format!("cannot start a run in {}; choose another --results-dir", results.display());
        Self::open(&make().with_context(failed)?, secrets)
    }

    pub(crate) fn exists(dir: &Path) -> bool {
        dir.join(journal::NAME).is_file()
    }

    pub(crate) fn require(dir: &Path) -> Result<()> {
        ensure!(
            Self::exists(dir),
            "{} is not a run: it has no journal.jsonl\nhelp: runs are folders such as results/run-001",
            dir.display()
        );
        Ok(())
    }

    pub(crate) fn open(dir: &Path, secrets: Secrets) -> Result<Self> {
        Self::require(dir)?;
        let (journal, events) = Journal::open(dir)?;
        let run = Self::of(dir, Some(journal), events, secrets)?;
        run.sweep();
        Ok(run)
    }

    /// The run as it stands, even if another kopt is working on it. Nothing can be recorded in it.
    pub(crate) fn read(dir: &Path, secrets: Secrets) -> Result<Self> {
        Self::require(dir)?;
        Self::of(dir, None, journal::read(dir)?, secrets)
    }

    fn of(dir: &Path, journal: Option<Journal>, events: Vec<Entry>, secrets: Secrets) -> Result<Self> {
        let state = State::fold(events).with_context(|| dir.join(journal::NAME).display().to_string())?;
        let opened = (Instant::now(), state.timeline.now.seconds);
        let (blobs, identity) = (Blobs::create(dir)?, journal::identity(dir)?);
        Ok(Self { dir: dir.into(), blobs, journal, opened, state, secrets, identity, staged: None })
    }

    /// Removes what a killed process left half written.
    fn sweep(&self) {
        let entries = ["", "blobs", "calls", "pending"]
            .into_iter()
            .map(|folder| self.dir.join(folder))
            .filter(|folder| *folder == self.dir || !folder.is_symlink())
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL))
            .for_each(|entry| drop(std::fs::remove_file(entry.path())));
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn frozen(&self) -> Result<&Frozen> {
        self.state.frozen.as_ref().context("the workload is still being drafted\nhelp: go on with `kopt resume RUN`, or start from a kernel of yours with `kopt --workload RUN --initial-kernel FILE`")
    }

    pub(crate) fn record(&mut self, event: &Event) -> Result<()> {
        let (since, earlier) = self.opened;
        let (line, entry) = line_of(event, earlier + since.elapsed().as_secs_f64(), &self.secrets)?;
        match &mut self.staged {
            Some((staged, _)) => staged.push(line),
            None => self.append(&line)?,
        }
        self.state.apply(entry)
    }

    fn append(&mut self, lines: &str) -> Result<()> {
        self.journal.as_mut().context("the run is open only for reading")?.append(lines)
    }

    /// What is recorded from here on is kept only if `end_stage` is given a success.
    pub(crate) fn begin_stage(&mut self) {
        self.staged = Some((Vec::new(), self.state.clone()));
    }

    pub(crate) fn end_stage(&mut self, worked: Result<()>) -> Result<()> {
        let Some((lines, before)) = self.staged.take() else { return worked };
        worked.and_then(|()| self.append(&lines.join("\n"))).inspect_err(|_| self.state = before)
    }

    /// These settings as the journal may hold them.
    pub(crate) fn storable(&self, settings: &Settings) -> Settings {
        storable(settings, &self.secrets)
    }

    /// Stores a text that is no source, less any key, and returns its hash.
    pub(crate) fn store(&self, text: &str) -> Result<String> {
        self.blobs.put_from(self.secrets.redact_keys(text).as_bytes())
    }

    /// The next candidate, with only its source filled in.
    pub(crate) fn proposal(&self, source: &str) -> Result<Proposal> {
        refuse_key(source, "the kernel", &self.secrets)?;
        Proposal::of(self.state.candidates.len(), source, &self.blobs)
    }

    /// As it was evaluated, with the tuner's picks.
    pub(crate) fn source(&self, candidate: &Candidate) -> Result<String> {
        let tuned = candidate.result.as_ref().and_then(|result| result.tuned.as_ref());
        self.blobs.text(tuned.unwrap_or(&candidate.proposal.source))
    }

    /// Holds disk space until it is dropped, so that a full disk is found before a reply is paid for.
    pub(crate) fn reserve(&self) -> Result<tempfile::TempPath> {
        let file = tempfile::Builder::new().prefix(PARTIAL).tempfile_in(&self.dir)?.into_temp_path();
        std::fs::write(&file, vec![0xA5; RESERVE_BYTES])
            .with_context(|| format!("{} has no room for a reply", self.dir.display()))?;
        Ok(file)
    }
}

impl Proposal {
    /// A model's, with only its number and its source filled in. The source is stored in `blobs`.
    pub(crate) fn of(candidate: usize, source: &str, blobs: &Blobs) -> Result<Self> {
        let (source, language) = (blobs.put_from(source.as_bytes())?, Language::of(source));
        Ok(Self { candidate, source, language, ..Self::default() })
    }
}

/// Taking the key out would change the source, and leaving it in would hand it to a model.
fn refuse_key(source: &str, what: &str, secrets: &Secrets) -> Result<()> {
    secrets.key_in(source).map_or(Ok(()), |variable| {
        Err(BadInput(format!(
            "{what} holds the value of {variable}, which looks like a key, and would be stored and sent to the model\n\
             help: take it out of the source, or if it is no key, unset {variable} for kopt"
        ))
        .into())
    })
}

fn storable(settings: &Settings, secrets: &Secrets) -> Settings {
    let command = |line: &String| address::public_in(&secrets.redact(line));
    Settings {
        base_url: settings.base_url.as_ref().map(|url| secrets.redact_keys(&address::public(url))),
        model_command: settings.model_command.as_ref().map(command),
        worker_command: settings.worker_command.iter().map(command).collect(),
        hint: settings.hint.as_ref().map(|hint| secrets.redact_keys(hint)),
        ..settings.clone()
    }
}

/// An event's line in the journal, and the event as a resume would read it.
fn line_of(event: &Event, running: f64, secrets: &Secrets) -> Result<(String, Entry)> {
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let stamp = Some(Stamp { unix, running: (running * 1e3).round() / 1e3 });
    let line = match event {
        Event::Settings(settings) => write_line(&Event::Settings(storable(settings, secrets)), stamp)?,
        // These hold sources, which are stored as they are.
        Event::Started { .. } | Event::Frozen(_) => write_line(event, stamp)?,
        _ => clean_json(&write_line(event, stamp)?, &|text| secrets.redact_keys(text))?,
    };
    Ok((line.to_string(), read_line(&line).context("the journal cannot hold this event")?))
}
