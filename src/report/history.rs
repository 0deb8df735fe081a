//! `history.json` and `best-case-C.json`, in the original tool's field names and more.

use anyhow::Result;
use kopt_harness::evaluate::{CaseResult, Evaluation};
use kopt_harness::spec::{Plan, Role, Verdict};
use serde_json::{Value, json};

use crate::journal::{Candidate, Run};

/// `best.cu`, if the winner is in CUDA.
pub(crate) fn best_file(run: &Run) -> String {
    run.state().best().map(|best| best.proposal.language).unwrap_or_default().file("best")
}

/// `candidate-I.cu` is the last attempt of iteration I, so it is the one that can be the best.
pub(super) fn file_name(run: &Run, candidate: &Candidate) -> String {
    let proposal = &candidate.proposal;
    let later = run.state().candidates[proposal.candidate + 1..].iter().map(|later| &later.proposal);
    let stem = match later
        .take_while(|later| later.iteration == proposal.iteration)
        .any(|later| later.proposer == proposal.proposer)
    {
        true => format!("candidate-{}-attempt-{}", candidate.round(), proposal.attempt),
        false => format!("candidate-{}", candidate.round()),
    };
    proposal.language.file(&stem)
}

/// As `best.cu` has it, with defaults for its macros.
pub(super) fn standalone(run: &Run, candidate: &Candidate) -> Result<String> {
    let defaults =
        candidate.cases().iter().rev().find_map(|case| Some(case.plan.as_ref()?.configuration.clone()));
    let plan = Plan::parse(&run.source(candidate)?, &run.frozen()?.problem.signature)?;
    Ok(plan.standalone(&defaults.unwrap_or_default()))
}

pub(super) fn entry(run: &Run, candidate: &Candidate) -> Result<Value> {
    let (state, proposal, evaluation) = (run.state(), &candidate.proposal, candidate.evaluation());
    let file = file_name(run, candidate);
    let parent = proposal.parent.and_then(|parent| state.candidates.get(parent));
    let hypothesis = proposal.call.map(|_| {
        json!({
            "change_summary": proposal.change,
            "starting_iteration": parent.map(|parent| parent.proposal.iteration),
            "proposed_change": proposal.idea,
            "expected_benefit": proposal.expectation,
        })
    });
    let outputs =
        run.frozen()?.problem.signature.tensors().filter(|tensor| tensor.role == Role::Output).count();
    let case_runs = evaluation.into_iter().flat_map(|evaluation| {
        evaluation.cases.iter().map(|case| case_run(evaluation, case, &file, outputs))
    });
    Ok(json!({
        "iteration": proposal.iteration,
        "attempt": proposal.attempt,
        "proposer": proposal.proposer,
        "move": proposal.made,
        "diagnosis": state.diagnosis(candidate, None),
        "candidate": proposal.candidate,
        "parent": proposal.parent,
        "call": proposal.call.map(|call| state.call_id(call)),
        "origin": proposal.origin,
        "file": file,
        "change_summary": proposal.change,
        "hypothesis": hypothesis,
        "verdict": candidate.verdict(),
        "reason": evaluation.map(|evaluation| &evaluation.reason),
        "device": candidate.result.as_ref().map(|result| &result.device),
        "emulated": evaluation.map(|evaluation| evaluation.emulated),
        "geometric_mean_ms": evaluation.map(|evaluation| evaluation.geometric_mean_ms),
        "memory_cost": evaluation.map(|evaluation| evaluation.memory_cost),
        "promoted": candidate.result.as_ref().is_some_and(|result| result.promoted),
        "challenge": candidate.result.as_ref().map(|result| result.challenge),
        "checks": evaluation.map(|evaluation| &evaluation.checks),
        "dropped_probes": evaluation.map(|evaluation| &evaluation.dropped_probes),
        "tuning": candidate.result.as_ref().map(|result| &result.findings),
        "check_seconds": evaluation.map(|evaluation| evaluation.check_seconds),
        "probe_seconds": evaluation.map(|evaluation| evaluation.probe_seconds),
        "seed": evaluation.map(|evaluation| evaluation.seed),
        "case_runs": case_runs.collect::<Vec<_>>(),
        "kernel_source": run.source(candidate)?,
    }))
}

fn case_run(evaluation: &Evaluation, case: &CaseResult, file: &str, outputs: usize) -> Value {
    let ok = evaluation.verdict == Verdict::Correct;
    let comparisons: Vec<Value> = match ok {
        true => (0..outputs)
            .map(|output| json!({"output_index": output, "ok": true, "mismatch_count": 0}))
            .collect(),
        false => vec![json!({"ok": false, "error": evaluation.reason})],
    };
    json!({
        "case_index": case.case_index,
        "purpose": case.purpose,
        "size_summary": case.size_summary,
        "validation_ok": ok,
        "request": request(case, file),
        "harness_result": {
            "ok": ok || evaluation.verdict == Verdict::Wrong,
            "latency_ms": case.latency_ms,
            "timed_launches": case.timed_launches,
            "slowdown": case.slowdown,
            "memory_cost": case.memory_cost,
            "roofline": case.roofline,
            "speedup_vs_vendor": case.speedup_vs_vendor,
            "shrunk_to": case.shrunk_to,
            "resources": case.resources,
            "counters": case.counters,
        },
        "comparison_result": comparisons,
    })
}

/// A case's resolved launches. The top-level geometry is the first launch's, where the original tool has it.
pub(super) fn request(case: &CaseResult, file: &str) -> Value {
    let Some(plan) = &case.plan else { return Value::Null };
    let first = plan.launches.first();
    json!({
        "source": file,
        "case_index": case.case_index,
        "size_summary": case.size_summary,
        "kernel": first.map(|launch| &launch.kernel),
        "grid": first.map(|launch| launch.geometry.grid),
        "block": first.map(|launch| launch.geometry.block),
        "shared_memory_bytes": first.map(|launch| launch.geometry.shared_memory_bytes),
        "macros": plan.configuration.macros.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<serde_json::Map<_, _>>(),
        "scratch": plan.scratch,
        "tensor_maps": plan.tensor_maps,
        "launches": plan.launches,
    })
}
