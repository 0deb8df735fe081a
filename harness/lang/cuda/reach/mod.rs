//! Keeps what a file's kernels reach, and nothing of its host code or of the headers that only that needs.
//!
//! It goes by names, and expands no macro and tests no `#if`. So it keeps every overload, branch and namesake of
//! what is used, and the compiler settles which of them count.

mod calls;
mod choice;
mod classify;
mod conditions;
mod declarations;
mod file;
mod graph;
mod headers;
mod host;
mod includes;
mod items;
mod listing;
mod macros;
mod rewrite;
mod system;
mod tables;
#[cfg(test)]
mod tests;

use anyhow::Result;
use indexmap::IndexSet;

use crate::spec::{Plan, words};
use calls::Calls;
use file::{File, Text};
use graph::{Fate, Graph};
pub use headers::{header_markers, with_first_lines};
use rewrite::Lines;

/// The device code of a user's reference.
pub struct Extracted {
    pub text: String,
    pub warnings: Vec<String>,
    /// For a message, the headers that it included and no longer does, if any.
    pub left_out: Option<String>,
}

/// A file that is to define what is right. It means the kernels of its plan, else those of `functions`, else its own.
/// Unless it `is_source`, one with no host code stays as it is.
pub fn extract_reference(source: &str, functions: &[String], is_source: bool) -> Result<Extracted> {
    let whole = headers::with_torch(source);
    let text = Text::new(&whole);
    let mut file = File::read(&text, true);
    headers::prefer_own_names(&mut file);
    let (graph, plan) = (Graph::new(&file), Plan::lines_of(source));
    let mut warnings = Vec::new();
    let kernels = match functions {
        _ if Plan::has_launch(source) => {
            warnings.extend(
                functions
                    .first()
                    .map(|_| "its launch lines choose the kernels, so --function is ignored".into()),
            );
            planned_kernels(&graph, &plan)
        }
        [] => {
            let kernels = graph.own_kernels(&whole);
            warnings.extend(Calls::new(&file).check_users_of(&kernels)?);
            kernels
        }
        _ => graph.named_kernels(functions, &Calls::new(&file))?,
    };
    if !Plan::has_launch(source) {
        graph.refuse_unfit_parameters(&kernels)?;
    }
    let (mut text, mut left_out) = (source.to_owned(), IndexSet::new());
    if is_source || file.has_host_code || !functions.is_empty() {
        let known;
        let fates = graph.fates(&kernels, words(&plan));
        (text, known) = keep(&file, &fates, Lines::Packed);
        warnings.extend(conditions::check_conditions(&file, &fates, &(known + &tuned_names(&plan)))?);
        left_out.extend(conditions::left_out(&file, &fates).into_iter().map(|(_, header)| header));
    }
    let left_out = (!left_out.is_empty()).then(|| listing::listed(&Vec::from_iter(left_out)));
    warnings.extend(tables::check_tables(&file, &text)?);
    Ok(Extracted { text, warnings, left_out })
}

/// A user's file that has gained a plan, less the kernels that the plan does not launch.
pub fn narrow_to_plan(source: &str) -> String {
    device_code(source, |_| true, true, Lines::Packed)
}

/// Any other kernel file of a user's. One with no host code stays as it is.
pub fn extract_kernel(source: &str) -> String {
    device_code(source, |file| file.has_host_code, true, Lines::Numbered)
}

/// A model's file. The plan launches the kernels, so a `main` or a launcher has no use, and NVRTC would refuse it.
pub(super) fn without_host_code(source: &str) -> String {
    let kept = device_code(source, |file| file.has_host_code, false, Lines::Packed);
    kept.split_inclusive('\n').filter(|line| kept == source || !line.starts_with(rewrite::HOST)).collect()
}

pub fn has_quoted_host_code(source: &str) -> bool {
    source.lines().any(|line| line.starts_with(rewrite::HOST))
}

/// The names of a file's kernels, for a message, if it has several.
pub fn several_kernels(source: &str) -> Option<String> {
    let text = Text::new(source);
    let kernels = Graph::new(&File::read(&text, false)).kernels(|_| true);
    (kernels.len() > 1).then(|| listing::listed(&kernels))
}

fn device_code(source: &str, is_due: fn(&File) -> bool, is_users: bool, lines: Lines) -> String {
    let whole = headers::with_torch(source);
    let text = Text::new(&whole);
    let mut file = File::read(&text, is_users);
    if !is_due(&file) {
        return source.into();
    }
    headers::prefer_own_names(&mut file);
    let (graph, plan) = (Graph::new(&file), Plan::lines_of(source));
    let lines = if whole == source { lines } else { Lines::Packed };
    keep(&file, &graph.fates(&planned_kernels(&graph, &plan), words(&plan)), lines).0
}

/// With a plan that names none of them, all stay, and the compiler says what is wrong.
fn planned_kernels<'a>(graph: &Graph<'_, 'a>, plan: &str) -> Vec<&'a str> {
    let launched = plan.lines().filter_map(|line| words(line.split_once('<')?.0).last());
    let launched: Vec<&str> = launched.collect();
    let planned = graph.kernels(|item| item.names.iter().any(|name| launched.contains(name)));
    if planned.is_empty() { graph.kernels(|_| true) } else { planned }
}

/// The names that a plan's `tune` and `let` lines define.
fn tuned_names(plan: &str) -> String {
    let names = plan.lines().filter_map(|line| words(line.split_once('=')?.0).last());
    names.flat_map(|name| [" ", name]).collect()
}

/// What stays, and the system's macros that were put before it.
fn keep(file: &File, fates: &[Fate], lines: Lines) -> (String, String) {
    let kept = headers::without_unused_torch(&rewrite::rewrite(file, fates, lines));
    let known = conditions::known_macros(file, &kept);
    (with_first_lines(&kept, &(includes::missing_from(&kept) + &known)), known)
}
