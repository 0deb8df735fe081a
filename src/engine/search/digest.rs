//! The prompt for a proposal or a repair: a stable prefix, then a digest of the run of bounded size.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use kopt_harness::evaluate::CaseResult;
use kopt_harness::lang::Language;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::{Purpose, Verdict};
use serde_json::{Value, json};

use super::experience::{Experience, lessons};
use super::limits::calls_left;
use super::read::MOST_QUESTIONS;
use crate::advice::{Finding, guide, words};
use crate::journal::{Candidate, Move, Outcome, Run, State, Turn};
use crate::prompts::{self, Question};
use crate::support::plain::one_line;
use crate::workload::{Frozen, Outline, nearest};

/// Besides these, the history always has the baseline and the best.
const RECENT_CANDIDATES: usize = 12;
const MAX_REASON_CHARS: usize = 300;

pub(super) fn research(run: &Run) -> Result<Question> {
    let (state, device) = (run.state(), &run.state().machine().context("the run has no device")?.device);
    let values = json!({"card": prompts::card(device, state), "description": run.frozen()?.description});
    Ok(Question {
        prefix: String::new(),
        body: prompts::render("research.md", state.languages()[0], values)?,
    })
}

pub(super) fn question(run: &Run, turn: Turn, experience: Option<&Experience>) -> Result<Question> {
    Ok(Question {
        prefix: prompts::render("search.md", turn.language, constants(run, turn.language)?)?,
        body: body(run, turn, experience)?,
    })
}

/// All that a kernel's author needs to know of the run, less how to reply. It has a part for each of the run's languages.
pub(crate) fn briefing(run: &Run) -> Result<String> {
    let part = |language| prompts::render("briefing.md", language, constants(run, language)?);
    match &run.state().languages()[..] {
        [only] => part(only),
        several => several.iter().map(|each| Ok(format!("# In {}\n\n{}", each.name, part(each)?))).collect(),
    }
}

fn outline(run: &Run) -> Result<Option<Outline>> {
    let frozen = run.frozen()?;
    Ok(Outline::new(&frozen.description, &frozen.problem, &frozen.reference, run.state().settings.precision))
}

/// The sections of the guide that every prompt of the run has, in this language.
fn standing_sections(run: &Run, language: &Language) -> Result<Vec<&'static str>> {
    Ok(outline(run)?.map(|outline| guide::for_operations(language, &outline)).unwrap_or_default())
}

fn constants(run: &Run, language: &Language) -> Result<Value> {
    let (state, frozen) = (run.state(), run.frozen()?);
    let device = &state.machine().context("the run has no device")?.device;
    let mut workload = prompts::workload(&frozen.description, &frozen.problem, state.settings.precision)?;
    let torch_error = state.baselines.as_ref().and_then(|baselines| baselines.torch_error);
    workload["torch_error"] = torch_error.map(|error| (100.0 * error).round() / 100.0).into();
    let example = outline(run)?
        .and_then(|outline| nearest(&outline, language, &state.settings.limits().narrow(device)))
        .map(|(builtin, source)| json!({"description": builtin.description(), "source": source.trim_end()}));
    Ok(json!({
            "card": prompts::card(device, state),
            "example": example,
            "plain": false,
            "workload": workload,
            "reference": {
                "source": frozen.reference.trim_end(),
                "fence": prompts::fence(&frozen.reference),
                "is_script": is_script(&frozen.reference),
            },
            "architecture_guide": guide::for_card(language, device),
            "operations_guide": standing_sections(run, language)?,
            "research": state.research().map(|brief| run.blobs.text(brief)).transpose()?,
            "moves": Vec::from_iter(Move::all_in(language).map(|each| each.to_string())),
            "sections": guide::names_for(language, device),
            "questions": MOST_QUESTIONS,
            "counters": state.settings.use_nsight && !state.emulated(),
    }))
}

fn body(run: &Run, turn: Turn, experience: Option<&Experience>) -> Result<String> {
    let (state, language) = (run.state(), turn.language);
    let recent = state.candidates.len().saturating_sub(RECENT_CANDIDATES);
    let baseline = state.baseline().map(|baseline| baseline.proposal.candidate);
    let shown = |candidate: &&Candidate| {
        candidate.proposal.candidate >= recent
            || state.is_best(candidate)
            || turn.parent == Some(candidate.proposal.candidate)
            || baseline == Some(candidate.proposal.candidate)
    };
    let history: Vec<Value> =
        state.candidates.iter().filter(shown).map(|candidate| entry(state, candidate, turn)).collect();

    let listing = |candidate: &Candidate| -> Result<Value> {
        let reason = candidate.evaluation().and_then(|evaluation| evaluation.reason.as_deref());
        let source = run.source(candidate)?;
        Ok(json!({
            "label": candidate.label(),
            "source": source.trim_end(),
            "fence": prompts::fence(&source),
            "language": candidate.proposal.language,
            "verdict": candidate.verdict().map(|verdict| verdict.to_string()),
            "reason": reason,
        }))
    };
    let parent = turn.parent.and_then(|parent| state.candidates.get(parent));
    let sound = parent.filter(|parent| parent.verdict() == Some(Verdict::Correct));
    let refusal = match state.outcomes(turn).next() {
        Some(Outcome::Refused(reason)) => Some(reason),
        _ => None,
    };
    let is_native = |parent: &&Candidate| parent.proposal.language == language;
    let diagnosis = sound.filter(is_native).and_then(|parent| state.diagnosis(parent, None));
    let remedy = diagnosis.as_ref().and_then(|diagnosis| diagnosis.findings.first()?.remedy);
    let suggested = turn.suggested.filter(|_| sound.is_some());
    // With no kernel to diagnose, any of the moves may be the one that is needed.
    let every = Move::all_in(language).filter(|_| parent.filter(is_native).is_none());
    let sections: IndexSet<&str> =
        suggested.into_iter().chain(remedy).chain(every).map(Move::section).collect();
    let sections = sections.iter().filter_map(|name| guide::section(language, name).ok());
    let standing = standing_sections(run, language)?;
    let recalled =
        experience.zip(turn.bottleneck).map(|(store, bottleneck)| store.recall(state, language, bottleneck));
    let is_slower_elsewhere =
        |candidate: &Candidate| candidate.cases().iter().any(|case| case.slowdown.is_some());
    let body = json!({
        "iteration": turn.iteration,
        "max_iterations": state.settings.max_iterations,
        "calls_left": calls_left(state),
        "to_beat": to_beat(state, run.frozen()?),
        "omitted": state.candidates.len() - history.len(),
        "history": history,
        "slowdowns": state.candidates.iter().filter(shown).any(is_slower_elsewhere),
        "parent": sound.map(listing).transpose()?,
        "best_is_foreign": state.best().is_some_and(|best| !is_native(&best)),
        "parent_is_best": sound.is_some_and(|parent| state.is_best(parent)),
        "repair": parent.filter(|_| sound.is_none()).map(listing).transpose()?,
        "suggested": suggested.map(|each| each.to_string()),
        "rivals": state.settings.parallel > 1,
        "guide": Vec::from_iter(sections.filter(|text| !standing.contains(text))),
        "lessons": lessons(&recalled.filter(|_| sound.is_some()).unwrap_or_default(), suggested),
        "answers": state.answers(turn).map(|answer| run.blobs.text(answer)).collect::<Result<Vec<_>>>()?,
        "hint": state.settings.hint,
        "refusal": refusal,
    });
    prompts::render("turn.md", language, body)
}

/// The baseline's time in each performance case, until a candidate's history gives it.
fn to_beat(state: &State, frozen: &Frozen) -> Option<String> {
    let times = &state.baselines.as_ref().filter(|_| state.best().is_none())?.vendor_ms;
    let timed = |(case, _)| Some(format!("{} in case {case}", words::time(*times.get(case)?)));
    let cases = frozen.problem.weights().map(timed).collect::<Option<Vec<_>>>()?;
    Some(format!("{}, which takes {}", words::vendor_name(state), cases.join(", ")))
}

fn entry(state: &State, candidate: &Candidate, turn: Turn) -> Value {
    let mut details = Vec::new();
    if let Some(evaluation) = candidate.evaluation().filter(|_| state.score(candidate).is_some()) {
        let timed = evaluation.cases.iter().filter(|case| case.purpose == Purpose::Performance);
        details.extend(timed.map(|case| format!("Case {}: {}", case.case_index, measured(state, case))));
        details.extend(words::slowdowns(&evaluation.cases));
    }
    // Older sweeps and findings would only crowd the prompt: their kernels are no longer shown.
    let number = candidate.proposal.candidate;
    let language = candidate.proposal.language;
    let current =
        language == turn.language && (turn.parent == Some(number) || number + 1 == state.candidates.len());
    if let Some(diagnosis) = state.diagnosis(candidate, None).filter(|_| current) {
        let worded =
            |finding: &Finding| format!("Finding in case {}: {}", diagnosis.case_index, finding.sentence());
        details.extend(diagnosis.findings.iter().map(worded));
    }
    let findings = candidate
        .result
        .as_ref()
        .filter(|result| current && state.is_current(&result.device))
        .and_then(|result| result.findings.as_ref());
    details.extend(
        findings.into_iter().flat_map(words::sweep).map(|line| one_line(&line, 2 * MAX_REASON_CHARS)),
    );
    let result = one_line(&words::outcome(state, candidate), MAX_REASON_CHARS);
    json!({"label": candidate.label(), "language": language, "change": candidate.proposal.change, "idea": candidate.proposal.idea, "result": result, "details": details})
}

/// A case's time and rates, and what each of its kernels takes of an SM.
fn measured(state: &State, case: &CaseResult) -> String {
    let mut text = [
        words::case_score(case),
        words::rates(case),
        case.speedup_vs_vendor
            .map(|ratio| format!("{} the speed of {}", words::times(ratio), words::vendor_name(state))),
    ]
    .into_iter()
    .flatten()
    .collect::<Vec<_>>()
    .join(", ");
    for launch in case.plan.iter().flat_map(|plan| &plan.launches) {
        let geometry = launch.geometry;
        text +=
            &format!("; {}: {} blocks of {}", launch.kernel, geometry.blocks(), geometry.threads_per_block());
        if let Some(used) = case.resources.get(&launch.kernel) {
            text += &format!(
                ", {} registers, {} B shared",
                used.registers,
                used.static_shared_bytes + geometry.shared_memory_bytes
            );
            if used.spill_store_bytes + used.stack_bytes > 0 {
                text += &format!(", {} B spilled, {} B of stack", used.spill_store_bytes, used.stack_bytes);
            }
        }
    }
    text
}
