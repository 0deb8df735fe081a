//! Tests a workload whose parts are all there, and freezes it or sends a draft back.

use anyhow::{Context, Result};
use kopt_harness::check::{Blame, Implementation, Severity};
use kopt_harness::evaluate::Evaluator;
use kopt_harness::lang::torch::is_script;
use kopt_harness::spec::Verdict;

use super::{drafted_vendor, refusals, specification, standing, supplied};
use crate::engine;
use crate::journal::{Event, Part, Run, State};
use crate::pool::WorkerLease;
use crate::workload::{Frozen, Origin};

/// Otherwise a workload with no initial kernel stays without one, and a model or an earlier run brings the first.
fn starts_from_reference(state: &State, reference: &str) -> bool {
    match state.inherited.first() {
        Some(first) => first.candidate > 0,
        None => state.brief.one_file || !(state.settings.has_model() || is_script(reference)),
    }
}

/// Returns the event that follows: `Frozen`, or `Refused` for the draft that is to blame.
pub(crate) async fn freeze(run: &Run, lease: &mut WorkerLease, context: &engine::Context) -> Result<Event> {
    let state = run.state();
    let (description, problem) = specification(run)?;
    let call_of = |part| standing(state, part).map(|(call, _)| call);
    let tries = |part| refusals(state, part).count();
    let kernel = |part| -> Result<Option<(String, Origin)>> {
        let own = supplied(state, part).map(|source| (source.to_owned(), state.brief.author_of(source)));
        let Some((_, draft)) = standing(state, part) else { return Ok(own) };
        Ok(Some((run.blobs.text(draft)?, own.map_or(Origin::Model, |(_, author)| author))))
    };
    let (reference, reference_origin) = kernel(Part::Reference)?.context("the workload has no reference")?;
    let (mut initial, initial_origin) = match kernel(Part::Initial)? {
        Some(initial) => initial,
        None if starts_from_reference(state, &reference) => (reference.clone(), reference_origin),
        None => (String::new(), Origin::Model),
    };

    for concern in lease.inspect(&problem, &reference, &run.blobs).await? {
        let suspects: &[Part] = match concern.blame {
            Blame::Cases => &[Part::Cases],
            Blame::Source if supplied(state, Part::Reference).is_some() => &[],
            Blame::Reference | Blame::Source => &[Part::Reference, Part::Cases, Part::Signature],
        };
        let culprit = suspects.iter().find_map(|part| Some((*part, call_of(*part)?)));
        // A weakness that repairs did not mend is lived with, under a warning.
        let redraft = |part| {
            concern.severity == Severity::Fatal
                || (concern.severity == Severity::Weak && tries(part) < state.settings.max_retries as usize)
        };
        if let Some((_, call)) = culprit.filter(|(part, _)| redraft(*part)) {
            return Ok(Event::Refused { call, reason: concern.text });
        }
    }
    let mut warnings = lease.open(&problem, &reference, &run.blobs).await?;

    if !initial.is_empty() && call_of(Part::Reference).or(call_of(Part::Initial)).is_some() {
        context.reporter.step("checking that the reference and the initial kernel agree");
        let evaluation = lease.worker().await?.evaluate(&initial, None, 0.0).await?.evaluation;
        let (verdict, reason) = (evaluation.verdict, evaluation.reason.unwrap_or_default());
        // Either may be the wrong one, so they take turns to look again, the initial kernel first.
        let references_turn =
            call_of(Part::Initial).is_none() || tries(Part::Reference) < tries(Part::Initial);
        match (call_of(Part::Reference), call_of(Part::Initial)) {
            _ if verdict == Verdict::Correct => {}
            (Some(call), _) if verdict == Verdict::Wrong && references_turn => {
                let reason = format!(
                    "A kernel that was written apart from yours disagrees with it. Below, \"wanted\" is your value. \
                     Check yours against the definition; if you are sure of it, send it again unchanged.\n\n{reason}"
                );
                return Ok(Event::Refused { call, reason });
            }
            (_, Some(call)) => {
                return Ok(Event::Refused {
                    call,
                    reason: format!("Its verdict against the reference is \"{verdict}\": {reason}"),
                });
            }
            // The user's kernel fails in a way of its own, which the search will be shown.
            _ => {}
        }
    }
    // A plain kernel that was drafted to test the reference must not win a search in another language.
    if initial_origin == Origin::Model && state.inherited.is_empty() && !state.settings.allows(&initial) {
        initial.clear();
    }
    // A card checks it when it is timed.
    if let Some(script) =
        state.brief.vendor.as_ref().and_then(Implementation::script).filter(|_| state.emulated())
    {
        context.reporter.step("checking the baseline");
        match lease.worker().await?.check_script(script).await? {
            Some(warning) => warnings.push(warning),
            None => {
                context.reporter.progress("The baseline agrees with the reference; only a GPU can time it")
            }
        }
    }
    let drafted = standing(state, Part::Cases)
        .map(|(_, cases)| drafted_vendor(&run.blobs.text(cases)?, &problem))
        .transpose()?
        .flatten();
    Ok(Event::Frozen(Box::new(Frozen {
        vendor: state
            .brief
            .vendor
            .clone()
            .or(state.brief.one_file.then(|| Implementation::Kernel(reference.clone())))
            .or(drafted),
        description,
        problem,
        reference,
        reference_origin,
        initial,
        initial_origin,
        warnings,
    })))
}
