//! Makes something of a reply: a draft, a proposal, an answer to its question, a stop or a refusal.

use anyhow::{Context, Result, anyhow, ensure};
use kopt_harness::lang::Language;
use kopt_harness::lang::cuda::fold_header;
use kopt_harness::measure::Report;
use kopt_harness::spec::Plan;

use crate::advice::{Finding, guide};
use crate::engine::draft;
use crate::journal::{Candidate, Event, Proposal, Run, Topic, Turn};
use crate::prompts::reply::{Intent, Reply};

/// For each proposal, with its repairs.
pub(super) const MOST_QUESTIONS: usize = 2;
const MOST_COUNTERS: usize = 30;

pub(super) fn read(run: &Run, call: usize) -> Result<Event> {
    let asked = &run.state().calls[call];
    let reply = asked.reply.as_ref().context("the call has no reply")?;
    let language = language_of(run, asked.topic);
    let parsed = Reply::parse(&run.blobs.text(&reply.text)?, &run.blobs.text(&asked.prompt)?, language);
    let made = match (&reply.defect, asked.topic, parsed) {
        (Some(defect), ..) => Err(anyhow!("{defect}")),
        (None, Topic::Research, _) => Ok(Event::Drafted { call, text: reply.text.clone() }),
        (None, _, Err(fault)) => Err(fault),
        (None, Topic::Draft(part), Ok(reply)) => match draft::read(run, part, &reply)? {
            Ok(draft) => Ok(Event::Drafted { call, text: run.store(&draft)? }),
            Err(fault) => Err(fault),
        },
        (None, Topic::Kernel(turn), Ok(reply)) => take_turn(run, call, turn, &reply)?,
    };
    Ok(made.unwrap_or_else(|fault| Event::Refused { call, reason: format!("{fault:#}") }))
}

/// The one that a call asks for.
fn language_of(run: &Run, topic: Topic) -> &'static Language {
    match topic {
        Topic::Draft(part) => draft::language(run.state(), part),
        Topic::Research => Default::default(),
        Topic::Kernel(turn) => turn.language,
    }
}

/// The inner error is the reply's fault, and goes back to the model.
fn take_turn(run: &Run, call: usize, turn: Turn, reply: &Reply) -> Result<Result<Event>> {
    let (state, signature) = (run.state(), &run.frozen()?.problem.signature);
    let parent = turn.parent.and_then(|parent| state.candidates.get(parent));
    let shown = fold_header(&parent.map(|parent| run.source(parent)).transpose()?.unwrap_or_default());
    // Edits may take away a value that the parent's picks name.
    let mended = |source: String| {
        let unpicked = Plan::with_picks(&source, &[]);
        let helps = Plan::parse(&source, signature).is_err() && Plan::parse(&unpicked, signature).is_ok();
        if helps { unpicked } else { source }
    };
    Ok(match reply.intent(&shown) {
        Ok(Intent::Kernel { is_edited: true, .. })
            if parent.is_some_and(|parent| parent.proposal.language != turn.language) =>
        {
            Err(anyhow!(
                "edits cannot change a kernel's language; send a whole file in {}",
                turn.language.name
            ))
        }
        Ok(Intent::Kernel { source, is_edited, change, idea, expectation, made }) => {
            Ok(Event::Proposed(Proposal {
                iteration: turn.iteration,
                attempt: turn.attempt,
                proposer: turn.proposer,
                parent: turn.parent,
                call: Some(call),
                change,
                idea,
                expectation,
                made: made
                    .or(parent.filter(|_| turn.attempt > 0).and_then(|parent| parent.proposal.made))
                    .or(turn.suggested),
                ..run.proposal(&if is_edited { mended(source) } else { source })?
            }))
        }
        Ok(Intent::Stop(_)) if state.best().is_none() => {
            Err(anyhow!("no kernel is correct yet, so it is too early to stop"))
        }
        Ok(Intent::Stop(reason)) => Ok(Event::Stopped { call, reason }),
        Ok(Intent::Ask(_)) if state.answers(turn).count() >= MOST_QUESTIONS => {
            Err(anyhow!("you have no questions left, so send a kernel"))
        }
        Ok(Intent::Ask(question)) => {
            let answer = answer(run, turn, &question).unwrap_or_else(|fault| fault.to_string());
            Ok(Event::Answered {
                call,
                answer: run.store(&format!("You asked for \"{question}\":\n\n{answer}"))?,
            })
        }
        Err(fault) => Err(fault),
    })
}

fn answer(run: &Run, turn: Turn, question: &str) -> Result<String> {
    let (state, question) = (run.state(), question.trim_matches(['`', '.', ' ']).to_lowercase());
    let parent = turn.parent.and_then(|parent| state.candidates.get(parent));
    let parent = parent.filter(|parent| parent.proposal.language == turn.language);
    match question.split_once(' ').unwrap_or((&question, "")) {
        ("guide", topic) => guide::section(turn.language, topic).map(Into::into),
        ("device", _) => Ok(serde_json::to_string(&state.machine().map(|machine| &machine.device))?),
        ("profile", case) => {
            let case = case.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().ok();
            let diagnosis = parent
                .and_then(|parent| state.diagnosis(parent, case))
                .context("only a listed case of a correct kernel has a profile")?;
            let findings: Vec<_> = diagnosis.findings.iter().map(Finding::sentence).collect();
            Ok(if findings.is_empty() { "No rule finds a fault there.".into() } else { findings.join("\n") })
        }
        ("counters", words) => counters(run, parent, words),
        _ => Err(anyhow!("you can ask for `device`, `guide SECTION`, `profile CASE` or `counters WORDS`")),
    }
}

/// Of the case that the findings are about.
fn counters(run: &Run, parent: Option<&Candidate>, words: &str) -> Result<String> {
    let saved = |parent: &Candidate| {
        Some((parent.result.as_ref()?.profile.clone()?, run.state().diagnosis(parent, None)?))
    };
    let (report, diagnosis) =
        parent.and_then(saved).context("Nsight Compute has no counters for this kernel")?;
    let words: Vec<&str> = words.split([' ', ',', '*', '`']).filter(|word| !word.is_empty()).collect();
    let found = Report::parse(&run.blobs.text(&report)?)?.search(diagnosis.case_index, &words);
    ensure!(
        !found.is_empty(),
        "no counter's name holds any of those words; try `stalled`, `pipe`, `hit_rate` or `throughput`"
    );
    let shown = &found[..found.len().min(MOST_COUNTERS)];
    Ok(format!(
        "{} of {} counters in case {}:\n{}",
        shown.len(),
        found.len(),
        diagnosis.case_index,
        shown.join("\n")
    ))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;
    use crate::journal::Outcome;

    #[test]
    fn every_recorded_reply_reads_as_it_did() {
        for recorded in
            ["tests/fixtures/gemm-format-1", "results/row-norm-h200", "tests/fixtures/run-format-1"]
                .map(Path::new)
        {
            let copy = tempfile::tempdir().unwrap();
            fs::create_dir(copy.path().join("blobs")).unwrap();
            let blobs = fs::read_dir(recorded.join("blobs")).unwrap().map(|blob| blob.unwrap().path());
            for file in blobs.chain([recorded.join("journal.jsonl")]) {
                fs::copy(&file, copy.path().join(file.strip_prefix(recorded).unwrap())).unwrap();
            }
            let run = Run::read(copy.path(), Default::default()).unwrap();
            assert!(!run.state().calls.is_empty());
            for (number, call) in run.state().calls.iter().enumerate() {
                let Some(outcome) = &call.outcome else { continue };
                let is_same = match (outcome, read(&run, number).unwrap()) {
                    (Outcome::Proposed(candidate), Event::Proposed(new)) => {
                        let old = &run.state().candidates[*candidate].proposal;
                        (&old.source, &old.change, &old.idea) == (&new.source, &new.change, &new.idea)
                    }
                    (Outcome::Drafted(old), Event::Drafted { text, .. }) => {
                        // A user's file now loses the kernels that its drafted plan does not launch.
                        let narrowed =
                            kopt_harness::lang::cuda::narrow_to_plan(&run.blobs.text(old).unwrap());
                        *old == text || narrowed == run.blobs.text(&text).unwrap()
                    }
                    (Outcome::Stopped, Event::Stopped { .. })
                    | (Outcome::Refused(_), Event::Refused { .. }) => true,
                    _ => false,
                };
                assert!(is_same, "call {number} of {recorded:?}");
            }
        }
    }
}
