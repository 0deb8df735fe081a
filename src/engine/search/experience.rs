//! What earlier runs learnt, in one file of JSON lines that concurrent runs append to.
//!
//! Rewards are bare numbers, and count in every run. A lesson quotes a description and an idea, so it is shown
//! only within the project that it came from.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kopt_harness::lang::{CUDA, Language};
use kopt_harness::support::blob;
use serde::{Deserialize, Serialize};

use crate::journal::{Bottleneck, Candidate, Move, Run, State, as_stored};
use crate::support::Env;
use crate::support::plain::one_line;

const FORMAT: u32 = 2;
/// Only the newest this many bytes are read.
const RECENT_BYTES: u64 = 4 << 20;
const LESSONS: usize = 3;

/// A line of the file. Its field names are the stored ones.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    format: u32,
    /// The hash of the kernel that earned it.
    source: String,
    architecture: String,
    #[serde(with = "as_stored")]
    bottleneck: Bottleneck,
    #[serde(rename = "move", with = "as_stored")]
    pub made: Move,
    pub reward: f64,
    /// Only a gain leaves one.
    lesson: Option<String>,
    /// A lesson with none is shown only when all are asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<String>,
    /// What a move earns in one language says little of another.
    #[serde(default, skip_serializing_if = "is_cuda")]
    language: &'static Language,
}

fn is_cuda(language: &&Language) -> bool {
    *language == &CUDA
}

pub(crate) struct Experience {
    file: PathBuf,
    project: String,
    /// Whether the user has asked for other projects' lessons too.
    shared: bool,
}

/// The repository that the run lies in. Outside one, a project is one description in one folder of results.
fn project_of(run: &Run) -> String {
    let (dir, home) = (run.dir.canonicalize().unwrap_or(run.dir.clone()), dirs::home_dir());
    let home = home.and_then(|home| home.canonicalize().ok());
    let is_repository = |folder: &&Path| folder.join(".git").exists() && Some(*folder) != home.as_deref();
    let name = match dir.ancestors().find(is_repository) {
        Some(repository) => repository.display().to_string(),
        None => format!("{}\n{}", dir.parent().unwrap_or(&dir).display(), run.state().brief.description),
    };
    blob::hash(name.as_bytes())
}

impl Experience {
    /// An emulated cost is no evidence about a card.
    pub(super) fn entry(&self, state: &State, candidate: &Candidate) -> Option<Entry> {
        let (proposal, device) = (&candidate.proposal, &state.machine()?.device);
        let (gain, workload) =
            (candidate.gain.filter(|_| !device.emulated)?, state.brief.description.lines().next()?);
        Some(Entry {
            format: FORMAT,
            project: Some(self.project.clone()),
            language: proposal.language,
            source: proposal.source.clone(),
            architecture: device.architecture.clone(),
            bottleneck: state.turn_of(candidate)?.bottleneck?,
            made: proposal.made?,
            reward: candidate.reward()?,
            lesson: (gain > 1.0).then(|| {
                format!(
                    "For \"{}\", \"{}\" gave {gain:.2}×. {}",
                    one_line(workload, 80),
                    proposal.change,
                    one_line(&proposal.idea, 240)
                )
            }),
        })
    }

    pub(crate) fn of(run: &Run, env: &Env, shared: bool) -> Option<Self> {
        Some(Self { file: env.data_folder()?.join("experience.jsonl"), project: project_of(run), shared })
    }

    /// Oldest first, less this run's own. A line that is torn, or of a later format, is passed over.
    pub(super) fn recall(&self, state: &State, language: &Language, bottleneck: Bottleneck) -> Vec<Entry> {
        let mut bytes = Vec::new();
        let _ = File::open(&self.file).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(RECENT_BYTES)))?;
            file.read_to_end(&mut bytes)
        });
        let own: std::collections::HashSet<_> =
            state.candidates.iter().map(|candidate| &candidate.proposal.source).collect();
        let entries =
            bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Entry>(line).ok());
        let applies = |entry: &Entry| {
            state.machine().is_some_and(|machine| machine.device.architecture == entry.architecture)
                && entry.language == language
                && entry.bottleneck == bottleneck
                && entry.format <= FORMAT
                && (0.0..=1.0).contains(&entry.reward)
                && !own.contains(&entry.source)
        };
        let screened = |mut entry: Entry| {
            entry.lesson.take_if(|_| !self.shared && entry.project.as_ref() != Some(&self.project));
            entry
        };
        entries.filter(applies).map(screened).collect()
    }

    pub(super) fn add(&self, entry: &Entry) -> Result<()> {
        let append = || -> std::io::Result<()> {
            std::fs::create_dir_all(self.file.parent().unwrap_or(&self.file))?;
            let mut file = File::options().create(true).read(true).append(true).open(&self.file)?;
            // Where there are no locks, one write to the end of a file is nearly as good.
            let (_, mut last) = (file.lock(), [b'\n']);
            let _ = file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last));
            let mend = if last == [b'\n'] { "" } else { "\n" };
            file.write_all(format!("{mend}{}\n", serde_json::to_string(entry)?).as_bytes())
        };
        append().with_context(|| format!("cannot add to {}; --no-memory turns it off", self.file.display()))
    }
}

/// The greatest gains, with those of the suggested move first.
pub(super) fn lessons(entries: &[Entry], suggested: Option<Move>) -> Vec<String> {
    let mut taught: Vec<&Entry> = entries.iter().rev().collect();
    let rank = |entry: &Entry| entry.reward + f64::from(Some(entry.made) == suggested);
    taught.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    let distinct: indexmap::IndexSet<&String> =
        taught.into_iter().filter_map(|entry| entry.lesson.as_ref()).collect();
    distinct.into_iter().take(LESSONS).map(|lesson| one_line(lesson, 500)).collect()
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::TRITON;

    use super::*;

    /// The run in the format fixture, as if its winner had been a suggested move on a card.
    fn state(emulated: bool) -> State {
        let journal = include_str!("../../../tests/fixtures/run-format-1/journal.jsonl")
            .replace("\"emulated\":true,\"device\"", &format!("\"emulated\":{emulated},\"device\""))
            .replace("{\"kernel\":{", "{\"kernel\":{\"bottleneck\":\"memory\",")
            .replace("{\"proposed\":{", "{\"proposed\":{\"move\":\"coalesce\",");
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("journal.jsonl"), journal).unwrap();
        Run::read(folder.path(), Default::default()).unwrap().state().clone()
    }

    fn store(file: PathBuf) -> Experience {
        Experience { file, project: "own".into(), shared: false }
    }

    fn entries(state: &State) -> Vec<Entry> {
        state
            .candidates
            .iter()
            .filter_map(|candidate| store(PathBuf::new()).entry(state, candidate))
            .collect()
    }

    #[test]
    fn entries_of_each_format_are_written_back_as_they_were_read() {
        for format in 1..=FORMAT {
            let file = format!("tests/fixtures/experience-format-{format}/experience.jsonl");
            for line in std::fs::read_to_string(file).unwrap().lines() {
                assert_eq!(
                    serde_json::to_string(&serde_json::from_str::<Entry>(line).unwrap()).unwrap(),
                    line
                );
            }
        }
    }

    #[test]
    fn only_a_correct_proposal_on_a_card_is_evidence() {
        assert_eq!(entries(&state(true)), []);
        let [entry] = &entries(&state(false))[..] else {
            panic!("the initial kernel and the wrong one say nothing")
        };
        assert!(
            entry.reward == 1.0 && entry.lesson.as_ref().unwrap().contains("and scale\" gave "),
            "{entry:?}"
        );
    }

    #[test]
    fn concurrent_runs_lose_nothing_even_after_a_torn_line() {
        let (folder, state) = (tempfile::tempdir().unwrap(), state(false));
        let (store, own) = (store(folder.path().join("experience.jsonl")), entries(&state).remove(0));
        std::fs::write(&store.file, "{\"format\":1,\"sou").unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..25).for_each(|_| store.add(&Entry { source: "other".into(), ..own.clone() }).unwrap())
                });
            }
        });
        store.add(&own).unwrap();
        let recalled = store.recall(&state, &CUDA, Bottleneck::Memory);
        assert_eq!((recalled.len(), lessons(&recalled, None).len()), (200, 1));
        assert_eq!(store.recall(&state, &CUDA, Bottleneck::Latency), []);

        let in_triton = Entry { source: "another".into(), language: &TRITON, ..own };
        store.add(&in_triton).unwrap();
        assert_eq!(store.recall(&state, &TRITON, Bottleneck::Memory), [in_triton]);

        let elsewhere =
            Experience { project: "other".into(), ..store }.recall(&state, &CUDA, Bottleneck::Memory);
        assert_eq!((elsewhere.len(), lessons(&elsewhere, None).len()), (200, 0));
    }
}
