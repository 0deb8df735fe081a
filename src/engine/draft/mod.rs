//! Has the model draft whatever of the workload the user left out, and repairs it until it holds.

mod freeze;
mod rules;

use anyhow::{Context, Result, bail};
use kopt_harness::check::Implementation;
use kopt_harness::lang::cuda::{has_quoted_host_code, narrow_to_plan};
use kopt_harness::lang::torch::is_script;
use kopt_harness::lang::{CUDA, Language, triton};
use kopt_harness::spec::{GemmForm, Plan, Problem};
use serde_json::{Value, json};

pub(crate) use freeze::freeze;

use crate::journal::{Call, Outcome, Part, Run, State, Topic};
use crate::prompts::reply::Reply;
use crate::prompts::{self, Question};
use crate::support::parse_json;
use crate::workload::CasesFile;

pub(crate) const OUT_OF_TRIES: &str = "help: resume with a higher --max-retries, or give that part yourself";

/// The calls that asked for a part, latest first, with their numbers.
fn calls(state: &State, part: Part) -> impl Iterator<Item = (usize, &Call)> {
    state.calls.iter().enumerate().rev().filter(move |(_, call)| call.topic == Topic::Draft(part))
}

fn refusals(state: &State, part: Part) -> impl Iterator<Item = &str> {
    calls(state, part).filter_map(|(_, call)| {
        if let Some(Outcome::Refused(reason)) = &call.outcome { Some(reason.as_str()) } else { None }
    })
}

/// The latest call for a part. A kernel's counts only if it came after the cases that it was written for.
fn latest(state: &State, part: Part) -> Option<(usize, &Call)> {
    let cases = calls(state, Part::Cases).next().map_or(0, |(number, _)| number);
    calls(state, part).next().filter(|(number, _)| *number >= cases)
}

/// The draft that stands: its call, and its blob.
fn standing(state: &State, part: Part) -> Option<(usize, &str)> {
    latest(state, part).and_then(|(number, call)| {
        if let Some(Outcome::Drafted(text)) = &call.outcome { Some((number, text.as_str())) } else { None }
    })
}

/// The user's own kernel for a part.
fn supplied(state: &State, part: Part) -> Option<&str> {
    match part {
        Part::Reference => state.brief.reference.as_deref(),
        Part::Initial => state.brief.initial.as_deref(),
        Part::Signature | Part::Cases => None,
    }
}

/// A model drafts in CUDA, but for the plan of a kernel that the user wrote.
pub(crate) fn language(state: &State, part: Part) -> &'static Language {
    supplied(state, part).map_or(&CUDA, Language::of)
}

/// A reference that a model wrote is checked against a plain kernel that was written apart. The user's own needs none.
fn is_drafted(state: &State, part: Part) -> bool {
    let is_needed = state.brief.reference.is_none() || calls(state, part).next().is_some();
    is_needed && state.settings.has_model()
}

/// The parts to ask for now. None means that the workload is ready to be tested and frozen.
pub(crate) fn missing(state: &State) -> Result<Vec<Part>> {
    let unmet = |part: &Part| standing(state, *part).is_none();
    let first = match (&state.brief.cases, &state.brief.signature) {
        (None, _) => Some(Part::Cases),
        (_, None) => Some(Part::Signature),
        _ => None,
    };
    let wanted = |part: &Part| match supplied(state, *part) {
        Some(source) => !Plan::has_launch(source) && !is_script(source),
        None => is_drafted(state, *part),
    };
    let parts: Vec<Part> = match first.filter(unmet) {
        Some(part) => vec![part],
        None => [Part::Reference, Part::Initial].into_iter().filter(wanted).filter(unmet).collect(),
    };
    for part in &parts {
        let tries = refusals(state, *part).count();
        if let Some(reason) =
            refusals(state, *part).next().filter(|_| tries > state.settings.max_retries as usize)
        {
            bail!(
                "the model could not draft the {} in {tries} tries. The last: {reason}\n{OUT_OF_TRIES}",
                part.name()
            );
        }
    }
    Ok(parts)
}

/// The description and the problem, from the user's parts and the drafts that stand.
fn specification(run: &Run) -> Result<(String, Problem)> {
    let state = run.state();
    let draft = |part| standing(state, part).map(|(_, hash)| run.blobs.text(hash)).transpose();
    if let Some(json) = draft(Part::Cases)? {
        let (definition, problem) = drafted_cases(state, &json)?;
        return Ok((format!("{}\n\n{definition}", state.brief.description), problem));
    }
    let signature = state.brief.signature.clone().or(draft(Part::Signature)?);
    let (cases, signature) =
        state.brief.cases.as_ref().zip(signature).context("the cases are not drafted yet")?;
    Ok((state.brief.description.clone(), cases.problem(&signature)?))
}

/// cuBLAS, if the drafted cases name it.
fn drafted_vendor(text: &str, problem: &Problem) -> Result<Option<Implementation>> {
    match parse_json(text, "the JSON".as_ref())?.get("baseline").filter(|name| !name.is_null()) {
        None => Ok(None),
        Some(name) if name == "cublas" => GemmForm::of(problem).map(|_| Some(Implementation::Cublas)),
        Some(name) => bail!("the only `baseline` is \"cublas\", not {name}; leave it out"),
    }
}

fn drafted_cases(state: &State, text: &str) -> Result<(String, Problem)> {
    let mut json = parse_json(text, "the JSON".as_ref())?;
    let mut take = |name: &str| json.as_object_mut()?.remove(name)?.as_str().map(String::from);
    take("baseline");
    let definition = take("definition").context("the JSON needs a `definition`, as a string")?;
    let signature = state
        .brief
        .signature
        .clone()
        .or(take("signature"))
        .context("the JSON needs a `signature`, as a string")?;
    Ok((definition, CasesFile::drafted(json).problem(&signature)?))
}

/// The reference and the initial kernel are asked for apart, and neither is shown the other's draft.
pub(crate) fn question(run: &Run, part: Part) -> Result<Question> {
    let state = run.state();
    let device = &state.machine().context("the run has no device")?.device;
    let previous = match latest(state, part) {
        Some((_, Call { reply: Some(reply), outcome: Some(Outcome::Refused(reason)), .. })) => {
            json!({"reply": run.blobs.text(&reply.text)?.trim(), "reason": reason})
        }
        _ => Value::Null,
    };
    let shown = |role: &str, kernel: Part| {
        supplied(state, kernel)
            .map(|source| json!({"role": role, "fence": prompts::fence(source), "source": source.trim_end()}))
    };
    let mut values = json!({"card": prompts::card(device, state), "previous": previous, "description": state.brief.description});
    let mut user_kernels = vec![shown("reference", Part::Reference), shown("kernel", Part::Initial)];
    let template = match part {
        Part::Cases => {
            values["signature"] = json!(state.brief.signature);
            values["most_mib"] =
                json!(if device.emulated { 1024 } else { (device.free_memory_bytes >> 24).min(2048) });
            "draft_cases.md"
        }
        Part::Signature => {
            let cases = state.brief.cases.as_ref().map(|cases| cases.json.to_string()).unwrap_or_default();
            values["cases"] = cases[..cases.floor_char_boundary(20_000)].into();
            "draft_signature.md"
        }
        Part::Reference | Part::Initial => {
            let (description, problem) = specification(run)?;
            values["workload"] = prompts::workload(&description, &problem, state.settings.precision)?;
            (values["part"], values["plain"], values["own_source"]) =
                (json!(part), json!(true), json!(supplied(state, part).map(str::trim_end)));
            user_kernels.truncate(usize::from(part == Part::Initial && supplied(state, part).is_none()));
            "draft_kernel.md"
        }
    };
    values["supplied"] = user_kernels.into_iter().flatten().collect();
    Ok(Question { prefix: String::new(), body: prompts::render(template, language(state, part), values)? })
}

/// The draft in a reply. The inner error is the reply's fault, and goes back to the model.
pub(crate) fn read(run: &Run, part: Part, reply: &Reply) -> Result<Result<String>> {
    let state = run.state();
    let problem = matches!(part, Part::Reference | Part::Initial)
        .then(|| specification(run))
        .transpose()?
        .map(|(_, problem)| problem);
    let draft = || match (&problem, &state.brief.cases) {
        (Some(problem), _) => {
            let source = match supplied(state, part) {
                Some(own) => {
                    let comment = language(state, part).comment;
                    let plan = reply
                        .block("launch plan", Plan::has_launch)?
                        .with_context(|| format!("the reply has no `{comment} kopt: launch` line"))?;
                    let planned =
                        format!("{}\n\n{}", own.trim_end(), Plan::lines_of(&plan).replace("//", comment));
                    let is_extracted = state.brief.one_file || has_quoted_host_code(own);
                    match language(state, part) == &CUDA {
                        true if is_extracted => narrow_to_plan(&planned),
                        true => planned,
                        false => triton::import::narrow_to_plan(&planned),
                    }
                }
                None if part == Part::Reference => {
                    reply.kernel().and_then(|source| rules::check_reference(&source).map(|()| source))?
                }
                None => reply.kernel()?,
            };
            Plan::parse(&source, &problem.signature).map(|_| source)
        }
        (None, Some(cases)) => {
            let signature = reply
                .block("declaration", |block| block.contains("void") && block.contains('('))?
                .context("the reply has no declaration in a code block")?;
            cases.problem(&signature).map(|_| signature)
        }
        (None, None) => {
            let is_object = |block: &str| block.trim_start().starts_with('{');
            let json = reply
                .block("JSON object", |block| is_object(block) && block.contains("\"cases\""))?
                .context("the reply has no ```json block with an object that has `cases`")?;
            let (_, problem) = drafted_cases(state, &json)?;
            drafted_vendor(&json, &problem)?;
            rules::check_cases(&problem).map(|()| json)
        }
    };
    Ok(draft())
}
