//! The heatmap as a table, which can follow the reader's colours and width as a picture cannot.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::html::pathless;
use crate::advice::words;
use crate::journal::State;
use crate::report::heatmap::{Cell, Cells, Row};
use crate::report::picture;
use crate::support::plain::one_line;

/// A longer run shows a selection first: this many of its bests, and of its latest candidates.
const SHORT_RUN: usize = 24;
const SELECTED: usize = 8;
/// Bounds the table of all candidates.
const MAX_CELLS: usize = 8000;

pub(super) fn of(state: &State) -> Option<Value> {
    let map = picture::of(state)?;
    // The mean goes first and the unscored cases last, since a narrow screen shows only the first columns.
    let mut order = Vec::from_iter(0..map.columns.len());
    order.rotate_right(1);
    order.sort_by_key(|at| !map.columns[*at].scored);
    let scored = map.rows.iter().flat_map(|row| match &row.cells {
        Cells::Measured(cells) => cells.iter().zip(&map.columns),
        Cells::Failed { .. } => [].iter().zip(&map.columns),
    });
    let ratios = scored.filter(|(_, column)| column.scored).filter_map(|(cell, _)| cell.speedup());
    let doublings = ratios.map(|ratio| ratio.log2().abs()).fold(1.0, f64::max).ceil();

    let count = state.candidates.len();
    let (fixed, candidates) = map.rows.split_at(map.rows.len().checked_sub(count)?);
    let bests: HashSet<usize> =
        state.timeline.bests.iter().rev().take(SELECTED).map(|(_, best)| *best).collect();
    let is_selected =
        |at: &usize| count <= SHORT_RUN || *at == 0 || bests.contains(at) || at + SELECTED >= count;
    let numbered = |at: usize| row(&candidates[at], Some(at), &order, doublings);
    let fixed = fixed.iter().map(|each| row(each, None, &order, doublings));
    let listed = if count > SHORT_RUN { count.min(MAX_CELLS / map.columns.len()) } else { 0 };
    Some(json!({
        "subtitle": map.subtitle,
        "columns": Vec::from_iter(order.iter().map(|at| &map.columns[*at]).map(|column| {
            json!({"title": column.title, "detail": column.detail, "scored": column.scored})
        })),
        "rows": Vec::from_iter(fixed.chain((0..count).filter(is_selected).map(numbered))),
        "all": Vec::from_iter((count - listed..count).map(numbered)),
        "count": count,
        "reach": format!("{:.0}×", doublings.exp2()),
    }))
}

fn row(row: &Row, candidate: Option<usize>, order: &[usize], doublings: f64) -> Value {
    let cell = |cell: &Cell| {
        let (Cell::Value { text, .. } | Cell::Note(text)) = cell;
        let ratio = cell.speedup();
        let heat =
            ratio.map_or(0, |ratio| (100.0 * ratio.log2() / doublings).clamp(-100.0, 100.0).round() as i32);
        json!({"text": text, "ratio": ratio.map(words::times), "heat": heat})
    };
    let (cells, failure) = match &row.cells {
        Cells::Measured(cells) => (order.iter().filter_map(|at| cells.get(*at)).map(cell).collect(), None),
        Cells::Failed { verdict, reason } => (
            Vec::new(),
            Some(json!({"verdict": verdict, "reason": one_line(&pathless(&one_line(reason, 500)), 140)})),
        ),
    };
    json!({"label": row.label, "change": row.change, "best": row.best, "candidate": candidate, "cells": cells, "failure": failure})
}
