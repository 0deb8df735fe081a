//! A run directory: its journal, and what is evaluated and promoted in it. It knows no model.

mod blobs;
mod event;
mod hold;
mod journal;
mod judge;
mod lab;
mod profiler;
mod spares;
mod spending;
mod state;
mod station;
mod strings;
mod timeline;

use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use kopt_harness::scratch::Scratch;

pub(crate) use blobs::{Blobs, write_atomically};
use event::Entry;
pub(crate) use event::{Conclusion, Event, Judgement, Part, Proposal, Topic, Turn};
pub(crate) use hold::Hold;
use journal::Journal;
pub(crate) use lab::{BadWorkload, Lab};
pub(crate) use spending::{Price, Spending, Termination};
pub(crate) use state::{Call, Candidate, Outcome, State};
pub(crate) use station::Station;
pub(crate) use strings::clean_json;
pub(crate) use timeline::Moment;
use timeline::Stamp;

use crate::input::Secrets;
use crate::settings::Settings;
use crate::workload::{Brief, Frozen, Origin};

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
    /// Nothing reaches the journal or a blob without passing this.
    pub secrets: Secrets,
}

impl Run {
    /// Takes the lowest free `run-NNN`. It appears by a rename, so it is never seen half made or taken twice.
    pub(crate) fn create(settings: Settings, brief: Brief, files: &Blobs, secrets: Secrets) -> Result<Self> {
        let results = settings.results_dir.clone();
        let make = || {
            std::fs::create_dir_all(&results)?;
            let scratch = Scratch::within(&results, blobs::PARTIAL)?;
            let staging = scratch.path();
            let blobs = Blobs::create(staging)?;
            brief
                .cases
                .iter()
                .flat_map(|cases| cases.blobs())
                .chain(brief.inherited.iter().map(|proposal| proposal.source.as_str()))
                .try_for_each(|hash| blobs.adopt(files, hash))?;
            let started = Event::Started {
                format: event::FORMAT,
                kopt_version: env!("CARGO_PKG_VERSION").into(),
                settings,
                brief: Box::new(brief),
            };
            std::fs::File::create(staging.join(journal::NAME))?;
            Journal::open(staging)?.0.append(&line_of(&started, 0.0, &secrets)?.0)?;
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
        Self::open(
            &make().with_context(|| {
                format!("cannot start a run in {}; choose another --results-dir", results.display())
            })?,
            secrets,
        )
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
        Ok(Self { dir: dir.into(), blobs: Blobs::create(dir)?, journal, opened, state, secrets })
    }

    /// Removes what a killed process left half written.
    fn sweep(&self) {
        let entries = ["", "blobs", "calls", "pending"]
            .into_iter()
            .flat_map(|folder| std::fs::read_dir(self.dir.join(folder)))
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(blobs::PARTIAL))
            .for_each(|entry| drop(std::fs::remove_file(entry.path())));
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn frozen(&self) -> Result<&Frozen> {
        self.state.frozen.as_ref().context("the workload is still being drafted")
    }

    pub(crate) fn record(&mut self, event: &Event) -> Result<()> {
        let (since, earlier) = self.opened;
        let (line, entry) = line_of(event, earlier + since.elapsed().as_secs_f64(), &self.secrets)?;
        self.journal.as_mut().context("the run is open only for reading")?.append(&line)?;
        self.state.apply(entry)
    }

    /// Stores a text, and returns its hash.
    pub(crate) fn store(&self, text: &str) -> Result<String> {
        self.blobs.put_from(self.secrets.redact_keys(text).as_bytes())
    }

    /// The next candidate, with only its source filled in.
    pub(crate) fn proposal(&self, source: &str) -> Result<Proposal> {
        let (candidate, source) = (self.state.candidates.len(), self.store(source)?);
        let (iteration, attempt, proposer, parent, call, made, change, idea, expectation) =
            Default::default();
        let origin = Origin::Model;
        Ok(Proposal {
            candidate,
            iteration,
            attempt,
            parent,
            call,
            origin,
            source,
            change,
            idea,
            expectation,
            proposer,
            made,
            untuned: false,
        })
    }

    /// As it was evaluated, with the tuner's picks.
    pub(crate) fn source(&self, candidate: &Candidate) -> Result<String> {
        self.blobs.text(
            candidate
                .result
                .as_ref()
                .and_then(|result| result.tuned.as_ref())
                .unwrap_or(&candidate.proposal.source),
        )
    }

    /// Holds disk space until it is dropped, so that a full disk is found before a reply is paid for.
    pub(crate) fn reserve(&self) -> Result<tempfile::TempPath> {
        let file = tempfile::Builder::new().prefix(blobs::PARTIAL).tempfile_in(&self.dir)?.into_temp_path();
        std::fs::write(&file, vec![0xA5; RESERVE_BYTES])
            .with_context(|| format!("{} has no room for a reply", self.dir.display()))?;
        Ok(file)
    }
}

/// An event's line in the journal, and the event as a resume would read it.
fn line_of(event: &Event, running: f64, secrets: &Secrets) -> Result<(String, Entry)> {
    let mut json = clean_json(event, &|text| secrets.redact(text))?;
    let fields = json.as_object_mut().and_then(|line| line.values_mut().next()?.as_object_mut());
    // Settings refuse a field that they do not know.
    if let Some(fields) = fields.filter(|_| !matches!(event, Event::Settings(_))) {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let stamp = Stamp { unix, running: (running * 1e3).round() / 1e3 };
        fields.insert(event::STAMP.into(), serde_json::to_value(stamp)?);
    }
    let line = json.to_string();
    let event = serde_json::from_str(&line).map_err(|error| {
        anyhow!(
            "the journal cannot hold this event once keys are taken out of it: {error}\n\
             help: unset any variable named like a key whose value is an ordinary word"
        )
    })?;
    Ok((line, event))
}
