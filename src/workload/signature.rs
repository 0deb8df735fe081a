//! Finds a workload's signature, wherever it is stated or declared.

use anyhow::{Context, Result};
use kopt_harness::spec::{Signature, blank_comments};

use super::CasesFile;
use super::parts::{Code, Parts};

/// Puts the signature's text in the brief, and checks the cases against it. `None` if a model must write it.
pub(super) fn settle(parts: &mut Parts) -> Result<Option<Signature>> {
    let (found, brief) = (find(parts)?, &mut parts.brief);
    if let Some((text, place)) = found {
        check(&text, brief.cases.as_ref()).context(place)?;
        brief.signature = Some(text);
    } else if let Some(cases) = &brief.cases {
        cases.check_alone()?;
    }
    let problem = brief.problem()?;
    parts.problem_checks.iter().try_for_each(|check| check(problem.as_ref()))?;
    match problem {
        Some(problem) => Ok(Some(problem.signature)),
        None => brief.signature.as_deref().map(str::parse).transpose(),
    }
}

/// The text, with its place for messages.
fn find(parts: &Parts) -> Result<Option<(String, String)>> {
    let Parts { config, brief, .. } = parts;
    if let Some(text) = &config.signature {
        return Ok(Some((text.clone(), parts.place_of("signature", &parts.sources.signature))));
    }
    // With no cases, a kernel's parameters could be scratch as well as outputs, which the model can tell.
    let Some(cases) = &brief.cases else { return Ok(None) };
    if let Some(stated) = cases.signature() {
        return Ok(Some(stated));
    }
    if let Some(file) = parts.beside_cases("signature.cuh") {
        return Ok(Some((Code::read(&file)?.text, file.display().to_string())));
    }
    // A project's kernel may be a template or take a struct, and the model then writes the signature.
    let is_usable = |text: &String| !brief.one_file || text.parse::<Signature>().is_ok();
    let declared = |code: &Code| Some((only_kernel(&code.text).filter(is_usable)?, code.name()));
    Ok(parts.reference.iter().chain(&parts.initial).find_map(declared))
}

/// A manifest states the types itself, so its signature may name any.
fn check(text: &str, cases: Option<&CasesFile>) -> Result<()> {
    let lenient = cases.is_some_and(|cases| cases.json.is_array()) && Signature::split(text).is_ok();
    if lenient { Ok(()) } else { text.parse::<Signature>().map(drop) }
}

/// The declaration of a source's kernel, if it has just one.
fn only_kernel(source: &str) -> Option<String> {
    let code = blank_comments(source);
    let [_, after] = code.split("__global__").collect::<Vec<_>>()[..] else { return None };
    Some(format!("__global__{}", after.split(['{', ';']).next()?))
}
