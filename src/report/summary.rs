//! `summary.json`, in the original tool's field names and more.

use std::path::PathBuf;

use indexmap::IndexSet;
use kopt_harness::measure::{Standing, TorchTimes};
use kopt_harness::spec::Purpose;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Headline, Ledger, best_file, percent_of_ceiling};
use crate::advice::words;
use crate::journal::{Candidate, Conclusion, Run, State, Termination};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Status {
    Running,
    Drafted,
    Waiting(Vec<PathBuf>),
    Interrupted,
    Complete(Termination),
    Failed(String),
}

/// Times and speedups are from the final measurement, so they are null until there is one, and on the emulator.
#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    format: u32,
    run_id: String,
    pub run_dir: String,
    pub status: &'static str,
    pub error: Option<String>,
    termination: Option<Termination>,
    stop_reason: Option<String>,
    pub pending_prompts: Vec<String>,
    objective: &'static str,
    emulated: bool,
    device: Option<String>,
    compiler: Option<String>,
    attempt_count: usize,
    pub best_iteration: Option<u32>,
    /// Those that nothing in kopt reads back.
    #[serde(flatten)]
    figures: Value,
    pub torch: Option<TorchTimes>,
    pub ledger: Option<Ledger>,
    usage: Value,
    pub warnings: Vec<String>,
    kernel_source_path: Option<String>,
    pub report_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timing_plot_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plot_error: Option<String>,
}

/// Absolute, as the original tool's paths are.
pub(super) fn path_in(run: &Run, name: impl AsRef<std::path::Path>) -> String {
    let path = run.dir.join(name);
    std::path::absolute(&path).unwrap_or(path).components().collect::<PathBuf>().display().to_string()
}

impl Summary {
    pub(super) fn new(run: &Run, status: &Status) -> Self {
        let (state, run_dir) = (run.state(), path_in(run, ""));
        let best = state.best();
        let (name, termination) = match status {
            Status::Running => ("running", None),
            Status::Drafted => ("drafted", None),
            Status::Waiting(_) => ("waiting", None),
            Status::Interrupted => ("interrupted", None),
            Status::Complete(why) => ("complete", Some(*why)),
            Status::Failed(_) => ("failed", Some(Termination::Error)),
        };
        let pending = if let Status::Waiting(files) = status { files.as_slice() } else { &[] };
        Self {
            format: 1,
            run_id: PathBuf::from(&run_dir).file_name().unwrap_or_default().display().to_string(),
            run_dir,
            status: name,
            error: if let Status::Failed(error) = status { Some(error.clone()) } else { None },
            termination,
            stop_reason: state.stop.clone(),
            pending_prompts: pending
                .iter()
                .filter_map(|file| Some(path_in(run, PathBuf::from("pending").join(file.file_name()?))))
                .collect(),
            objective: "maximum_geometric_mean_performance_case_speedup",
            emulated: state.emulated(),
            device: state.machine().map(|machine| machine.device.name.clone()),
            compiler: state.compiler().cloned(),
            attempt_count: state.candidates.len(),
            best_iteration: best.map(|best| best.proposal.iteration),
            figures: figures(run),
            torch: state.baselines.as_ref().and_then(|baselines| baselines.torch.clone()),
            ledger: Ledger::of(state),
            usage: usage(state),
            warnings: warnings(run),
            kernel_source_path: best.map(|_| path_in(run, best_file(run))),
            report_path: None,
            timing_plot_path: None,
            plot_error: None,
        }
    }
}

fn figures(run: &Run) -> Value {
    let state = run.state();
    let (best, concluded) = (state.best(), state.conclusion());
    let timed = concluded.filter(|_| !state.emulated());
    let baseline = timed.map(|found| &found.baseline);
    let initial = baseline.filter(|_| state.baseline().is_some_and(Candidate::is_initial));
    let vendor = timed.and_then(|found| found.vendor.as_ref());
    let reference = timed.and_then(|found| found.reference.as_ref());
    let speedup = |rival: Option<&Standing>| Some(rival?.lead.speedup);
    let interval = |rival: Option<&Standing>| rival?.lead.interval;
    let listed = state.frozen.iter().flat_map(|frozen| &frozen.problem.cases);
    let total = |found: &Conclusion| -> f64 {
        let times = listed.zip(&found.best.case_scores);
        times.filter(|(case, _)| case.purpose == Purpose::Performance).map(|(_, millis)| millis).sum()
    };
    json!({
        "best_candidate": best.map(|best| best.proposal.candidate),
        "accuracy": state.best_evaluation().and_then(|evaluation| evaluation.accuracy.as_ref()),
        "checks": state.best_evaluation().map(|evaluation| &evaluation.checks),
        "best_origin": best.map(|best| best.proposal.origin),
        "baseline_iteration": state.baseline().map(|baseline| baseline.proposal.iteration),
        "best_geometric_mean_ms": timed.map(|found| found.best.score),
        "best_total_ms": timed.map(total),
        "reference_geometric_mean_ms": reference.map(|reference| reference.score),
        "headline": timed.and(Headline::of(state)).map(|headline| json!({
            "over": headline.speedup().map(|(over, _)| over),
            "speedup": speedup(vendor),
            "interval": interval(vendor),
            "percent_of_ceiling": percent_of_ceiling(state),
        })),
        "vendor_geometric_mean_ms": vendor.map(|vendor| vendor.score),
        "speedup_vs_vendor": speedup(vendor),
        "speedup_vs_vendor_interval": interval(vendor),
        "speedup_vs_baseline": speedup(baseline),
        "speedup_vs_baseline_interval": interval(baseline),
        "speedup_vs_initial": speedup(initial),
        "speedup_vs_initial_interval": interval(initial),
        "speedup_vs_reference": speedup(reference),
        "speedup_vs_reference_interval": interval(reference),
        // The emulator's unitless figures.
        "memory_cost": concluded.filter(|_| state.emulated()).map(|found| {
            let reference = found.reference.as_ref().map(|reference| reference.score);
            json!({"best": found.best.score, "baseline": found.baseline.score, "reference": reference})
        }),
        "candidate_changes": Vec::from_iter(state.candidates.iter().map(change)),
        "cases": cases(run, timed),
        "ceilings": state.baselines.as_ref().map(|baselines| baselines.ceilings),
    })
}

fn change(candidate: &Candidate) -> Value {
    json!({
        "iteration": candidate.proposal.iteration,
        "attempt": candidate.proposal.attempt,
        "change_summary": candidate.proposal.change,
        "verdict": candidate.verdict(),
    })
}

fn cases(run: &Run, timed: Option<&Conclusion>) -> Vec<Value> {
    let listed = run.state().best().into_iter().flat_map(Candidate::cases);
    let case = |case: &kopt_harness::evaluate::CaseResult| {
        let index = case.case_index;
        let latency = timed.and_then(|found| found.best.case_scores.get(index));
        let reference = timed.and_then(|found| found.reference.as_ref()?.case_scores.get(index));
        json!({
            "case_index": index,
            "purpose": case.purpose,
            "size_summary": case.size_summary,
            "latency_ms": latency,
            "timed_launches": timed.and_then(|found| found.best.case_launches.get(index)),
            "request_path": path_in(run, format!("best-case-{index}.json")),
            "slowdown": case.slowdown,
            "roofline": case.roofline,
            "vendor_latency_ms": timed.and_then(|found| found.vendor.as_ref()?.case_scores.get(index)),
            "reference_latency_ms": reference,
            "reference_timed_launches": timed.and_then(|found| found.reference.as_ref()?.case_launches.get(index)),
            "speedup_vs_reference": latency.zip(reference).map(|(latency, reference)| reference / latency),
        })
    };
    listed.map(case).collect()
}

/// A total is null unless every request that may have been billed stated its part.
fn usage(state: &State) -> Value {
    let (replies, bill) = (|| state.calls.iter().filter_map(|call| call.reply.as_ref()), state.bill());
    json!({
        "calls": replies().count(),
        "authors": replies().map(|reply| &reply.author).collect::<IndexSet<_>>(),
        "input_tokens": state.tokens(|usage| usage.input_tokens),
        "cached_input_tokens": state.tokens(|usage| usage.cached_input_tokens),
        "output_tokens": state.tokens(|usage| usage.output_tokens),
        "cost_usd": bill.dollars,
        "tokens_at_most": bill.most_tokens,
        "cost_usd_at_most": bill.most_dollars,
    })
}

pub(crate) fn warnings(run: &Run) -> Vec<String> {
    let state = run.state();
    let of_best = state.best_evaluation().into_iter().flat_map(|evaluation| &evaluation.warnings);
    let of_workload = state.frozen.iter().flat_map(|frozen| &frozen.warnings);
    let of_baselines = state.baselines.iter().flat_map(|found| &found.warnings);
    let of_conclusion = state.conclusion().into_iter().flat_map(|found| &found.warnings);
    let mut all: IndexSet<String> = super::trust::warnings(run).into_iter().collect();
    all.extend(of_workload.chain(of_baselines).chain(of_best).chain(of_conclusion).cloned());
    let over_reference = state.conclusion().and_then(|found| Some(found.reference.as_ref()?.lead));
    if let Some((lead, frozen)) =
        over_reference.filter(|lead| lead.inverse().wins()).zip(state.frozen.as_ref())
    {
        all.insert(format!(
            "the reference is faster than every candidate, by {}; use {}, not {}",
            words::ratio(lead.inverse()),
            frozen.reference_file(),
            best_file(run)
        ));
    }
    all.into_iter().chain(other_language(run)).chain(super::edit::lost_edit(run)).collect()
}

/// Says so if the winner is not in the language that the user asked for.
fn other_language(run: &Run) -> Option<String> {
    let state = run.state();
    let ([asked], winner) =
        (<[_; 1]>::try_from(state.settings.language?.list()).ok()?, state.best()?.proposal.language);
    let fastest = state.best_in(asked).map(|candidate| {
        format!("; the fastest is {}, which `kopt eval` can probe", super::history::file_name(run, candidate))
    });
    (asked != winner).then(|| {
        format!(
            "the winner is in {}, since no kernel in {} has beaten it{}",
            winner.name,
            asked.name,
            fastest.unwrap_or_default()
        )
    })
}
