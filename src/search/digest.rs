//! The prompt for a proposal or a repair: a stable prefix, then a digest of the run of bounded size.

use anyhow::{Context, Result};
use kopt_harness::evaluation::CaseResult;
use kopt_harness::spec::Purpose;
use kopt_harness::verdict::Verdict;
use serde_json::{Value, json};

use crate::prompts::{self, Question};
use crate::report::plain::one_line;
use crate::report::words;
use crate::run::{Candidate, Outcome, Run, State};
use crate::workload::nearest;

/// Besides these, the history always has the baseline and the best.
const RECENT_CANDIDATES: usize = 12;
const MAX_REASON_CHARS: usize = 300;

pub(super) fn question(run: &Run, iteration: u32, attempt: u32, parent: Option<usize>) -> Result<Question> {
    let (state, frozen) = (run.state(), run.frozen()?);
    let device = &state.machine().context("the run has no device")?.device;
    let workload = prompts::workload(&frozen.description, &frozen.problem, state.settings.precision)?;
    let example = nearest(&frozen.description, &frozen.problem.signature.to_string()).and_then(|builtin| {
        let source = builtin.best_kernel_for(&state.settings.limits().narrow(device))?;
        Some(json!({"description": builtin.description(), "source": source.trim_end()}))
    });
    let prefix = json!({"card": prompts::card(device, state), "example": example, "plain": false, "workload": workload, "reference": frozen.reference.trim_end()});

    let recent = state.candidates.len().saturating_sub(RECENT_CANDIDATES);
    let baseline = state.baseline().map(|baseline| baseline.proposal.candidate);
    let shown = |candidate: &&Candidate| {
        candidate.proposal.candidate >= recent
            || state.is_best(candidate)
            || baseline == Some(candidate.proposal.candidate)
    };
    let history: Vec<Value> =
        state.candidates.iter().filter(shown).map(|candidate| entry(state, candidate)).collect();

    let listing = |candidate: &Candidate| -> Result<Value> {
        let reason = candidate.evaluation().and_then(|evaluation| evaluation.reason.as_deref());
        let verdict = candidate.verdict().map(|verdict| verdict.to_string());
        Ok(
            json!({"label": candidate.label(), "source": run.source(candidate)?.trim_end(), "verdict": verdict, "reason": reason}),
        )
    };
    let broken = parent
        .and_then(|parent| state.candidates.get(parent))
        .filter(|parent| parent.verdict() != Some(Verdict::Correct));
    let refusal = match state.calls.last().and_then(|call| call.outcome.as_ref()) {
        Some(Outcome::Refused(reason)) if attempt > 0 => Some(reason),
        _ => None,
    };
    let body = json!({
        "iteration": iteration,
        "max_iterations": state.settings.max_iterations,
        "omitted": state.candidates.len() - history.len(),
        "history": history,
        "best": state.best().map(listing).transpose()?,
        "repair": broken.map(listing).transpose()?,
        "refusal": refusal,
    });
    Ok(Question { prefix: prompts::render("search.md", &prefix)?, body: prompts::render("turn.md", &body)? })
}

fn entry(state: &State, candidate: &Candidate) -> Value {
    let mut details = Vec::new();
    if let Some(evaluation) = candidate.evaluation().filter(|_| state.score(candidate).is_some()) {
        let timed = evaluation.cases.iter().filter(|case| case.purpose == Purpose::Performance);
        details.extend(timed.map(|case| format!("Case {}: {}", case.case_index, measured(state, case))));
    }
    // Older sweeps would only crowd the prompt: their kernels are no longer shown.
    let current = state.is_best(candidate) || candidate.proposal.candidate + 1 == state.candidates.len();
    let findings = candidate
        .result
        .as_ref()
        .filter(|result| current && state.is_current(&result.device))
        .and_then(|result| result.findings.as_ref());
    details.extend(
        findings.into_iter().flat_map(words::sweep).map(|line| one_line(&line, 2 * MAX_REASON_CHARS)),
    );
    let result = one_line(&words::outcome(state, candidate), MAX_REASON_CHARS);
    json!({"label": candidate.label(), "change": candidate.proposal.change, "idea": candidate.proposal.idea, "result": result, "details": details})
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
