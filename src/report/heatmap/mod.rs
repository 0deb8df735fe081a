//! The picture of a run: a row for each candidate and a column for each case.
//!
//! [`layout`] places rectangles and glyphs once, and both formats draw that scene, so they agree.

mod bitmap;
mod colour;
mod font;
mod layout;
mod scene;
mod svg;
#[cfg(test)]
mod tests;

use anyhow::Result;

/// All text may come from a model; it is cleaned and shortened to fit.
#[derive(Debug, Clone)]
pub(crate) struct Heatmap {
    pub title: String,
    /// The card, what the speedups are relative to, and whether the run was emulated.
    pub subtitle: String,
    /// Over the rows' labels and their changes.
    pub row_titles: [&'static str; 2],
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub footnote: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    /// Such as "case 1" or "geometric mean".
    pub title: String,
    /// Such as "M=4096, N=2048, K=1024".
    pub detail: String,
    pub scored: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Row {
    /// Such as "reference" or "3.1".
    pub label: String,
    pub change: String,
    pub best: bool,
    pub cells: Cells,
}

#[derive(Debug, Clone)]
pub(crate) enum Cells {
    /// One cell for each column.
    Measured(Vec<Cell>),
    /// Drawn as one band across the columns.
    Failed { verdict: String, reason: String },
}

#[derive(Debug, Clone)]
pub(crate) enum Cell {
    /// A time or a cost. Only a finite, positive speedup is shown and gives the cell a colour.
    Value {
        text: String,
        speedup: Option<f64>,
    },
    Note(String),
}

impl Heatmap {
    pub(crate) fn png(&self) -> Result<Vec<u8>> {
        bitmap::render(&layout::compose(self, &font::Fonts::load()?))
    }

    pub(crate) fn svg(&self) -> Result<String> {
        Ok(svg::render(&layout::compose(self, &font::Fonts::load()?), &self.title)?)
    }
}

impl Cell {
    pub(super) fn speedup(&self) -> Option<f64> {
        match self {
            Self::Value { speedup, .. } => speedup.filter(|speedup| speedup.is_finite() && *speedup > 0.0),
            Self::Note(_) => None,
        }
    }
}
