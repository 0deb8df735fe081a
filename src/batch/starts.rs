//! With no model, a batch can work only on those parts of a model that have a kernel to start from.

use anyhow::{Result, ensure};

use super::list::Item;
use crate::engine::{Context, Winners};
use crate::model;
use crate::settings::{ProviderKind, Settings};
use crate::workload::bare_reference;

pub(super) fn leave_out_bare(
    items: &mut Vec<Item>,
    has_run: &dyn Fn(&Item) -> bool,
    settings: &Settings,
    context: &Context,
) -> Result<()> {
    // A mistake in the settings is each run's to report.
    if !matches!(model::infer(settings, &context.env, None), Ok(None | Some(ProviderKind::None))) {
        return Ok(());
    }
    let has_winner = |reference: &String| {
        Winners::of(Some(reference), settings, &context.env).is_some_and(|winners| winners.exist())
    };
    let is_bare = |item: &mut Item| {
        !has_run(item) && bare_reference(&item.sources).is_some_and(|reference| !has_winner(&reference))
    };
    let bare: Vec<String> = items.extract_if(.., is_bare).map(|item| item.name).collect();
    ensure!(
        !items.is_empty(),
        "no part has a kernel to start from, and there is no model to write one\n\
         help: set an API key, or name a model with --provider"
    );
    if !bare.is_empty() {
        context.reporter.note(&format!("with no model, these parts have no kernel: {}", bare.join(", ")));
    }
    Ok(())
}
