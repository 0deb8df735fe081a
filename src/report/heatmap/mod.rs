//! The picture of a run: a row for each candidate and a column for each case.

mod colour;
mod draw;
mod layout;
#[cfg(test)]
mod tests;
mod text;

use anyhow::Result;
use plotters::backend::{BitMapBackend, SVGBackend};

use draw::Painter;
use layout::Layout;

/// A smaller picture is drawn at twice its size, for dense screens. That takes up to 72 MB.
const LARGE_PIXELS: u32 = 6_000_000;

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
        let layout = self.layout()?;
        let (width, height) = layout.size();
        let zoom = if width * height < LARGE_PIXELS { 2 } else { 1 };
        let (width, height) = (width * zoom, height * zoom);
        let mut pixels = vec![0; width as usize * height as usize * 3];
        Painter { layout: &layout, zoom }.draw(BitMapBackend::with_buffer(&mut pixels, (width, height)))?;

        // plotters encodes only straight to a file.
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, width, height);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Default);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels)?;
        writer.finish()?;
        Ok(file)
    }

    pub(crate) fn svg(&self) -> Result<String> {
        let (layout, mut svg) = (self.layout()?, String::new());
        Painter { layout: &layout, zoom: 1 }.draw(SVGBackend::with_string(&mut svg, layout.size()))?;
        Ok(svg)
    }

    fn layout(&self) -> Result<Layout<'_>> {
        text::register_fonts()?;
        Ok(Layout::of(self))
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
