//! Picks the rows and columns that fit, and stacks the picture's strips.

use super::colour::Scale;
use super::text::{BODY, SMALL, STRONG, Style, TITLE};
use super::{Cell, Cells, Column, Heatmap, Row};

const MAX_ROWS: usize = 60;
const MAX_COLUMNS: usize = 64;

pub(super) const MARGIN: u32 = 28;
pub(super) const PADDING: u32 = 10;
pub(super) const LABEL_WIDTH: u32 = 104;
pub(super) const CHANGE_WIDTH: u32 = 280;
const MIN_GRID_WIDTH: u32 = 400;
const MIN_COLUMN_WIDTH: u32 = 144;
const ROW_HEIGHT: u32 = 46;
/// White space sets the best row's frame off from the dark cells that tend to surround it.
const FRAME_GAP: u32 = 6;

pub(super) type Line = (String, Style);

/// A part of the picture from margin to margin.
pub(super) enum Strip<'a> {
    Gap,
    Title(Line),
    Remark(Line),
    /// Those of the rows, and each column's lines with whether it is scored.
    Headings([&'a str; 2], Vec<(Vec<Line>, bool)>),
    Row(&'a Row),
    Legend,
}

pub(super) struct Layout<'a> {
    /// From the top, with their heights.
    pub strips: Vec<(u32, Strip<'a>)>,
    /// The indices of those that are shown.
    pub columns: Vec<usize>,
    pub scale: Scale,
    /// Between the margins.
    width: u32,
}

pub(super) fn lines(text: &str, style: Style, width: u32, max_lines: usize) -> Vec<Line> {
    style.wrap(text, width, max_lines).into_iter().map(|line| (line, style)).collect()
}

pub(super) fn height_of(lines: &[Line]) -> u32 {
    lines.iter().map(|(_, style)| style.line_height()).sum()
}

impl<'a> Layout<'a> {
    pub(super) fn of(map: &'a Heatmap) -> Self {
        let rows = shown_rows(&map.rows);
        // The last column is kept because it is usually the mean.
        let count = map.columns.len();
        let columns: Vec<usize> = (0..count).filter(|&at| at < MAX_COLUMNS - 1 || at + 1 == count).collect();
        let slots = columns.len().max(1) as u32;
        let column_width = MIN_GRID_WIDTH.div_ceil(slots).max(MIN_COLUMN_WIDTH);
        let width = LABEL_WIDTH + CHANGE_WIDTH + slots * column_width;
        let cells = rows.iter().flat_map(|&at| match &map.rows[at].cells {
            Cells::Measured(cells) => cells.as_slice(),
            Cells::Failed { .. } => &[],
        });
        let scale = Scale::covering(cells.filter_map(Cell::speedup));
        let headings =
            Vec::from_iter(columns.iter().map(|&at| heading(&map.columns[at], column_width - PADDING)));
        let tallest = headings.iter().map(|(lines, _)| height_of(lines)).fold(STRONG.line_height(), u32::max);

        let mut layout = Self { strips: Vec::new(), columns, scale, width };
        layout
            .strips
            .extend(lines(&map.title, TITLE, width, 1).into_iter().map(|line| (32, Strip::Title(line))));
        layout.remark(&map.subtitle, BODY, 0);
        layout.strips.extend([(18, Strip::Gap), (tallest + 8, Strip::Headings(map.row_titles, headings))]);
        layout.rows(&map.rows, rows);
        if count > MAX_COLUMNS {
            layout.remark(&format!("{} of {count} columns left out", count - MAX_COLUMNS), SMALL, 14);
        }
        layout.strips.extend([(22, Strip::Gap), (44, Strip::Legend)]);
        layout.remark(&map.footnote, SMALL, 0);
        layout
    }

    pub(super) fn size(&self) -> (u32, u32) {
        (self.width + 2 * MARGIN, self.strips.iter().map(|(height, _)| height).sum::<u32>() + 2 * MARGIN)
    }

    fn remark(&mut self, text: &str, style: Style, spacing: u32) {
        let strip = |line| (style.line_height() + spacing, Strip::Remark(line));
        self.strips.extend(lines(text, style, self.width, 4).into_iter().map(strip));
    }

    fn rows(&mut self, rows: &'a [Row], shown: Vec<usize>) {
        let mut next = 0;
        for at in shown {
            if at > next {
                self.remark(&format!("{} of {} rows left out", at - next, rows.len()), SMALL, 14);
            }
            let gap = || (if rows[at].best { FRAME_GAP } else { 0 }, Strip::Gap);
            self.strips.extend([gap(), (ROW_HEIGHT, Strip::Row(&rows[at])), gap()]);
            next = at + 1;
        }
        if rows.is_empty() {
            self.remark("No candidates yet", SMALL, 14);
        }
    }
}

fn heading(column: &Column, width: u32) -> (Vec<Line>, bool) {
    let note = if column.scored { "" } else { "not scored" };
    let parts = [(&*column.title, STRONG, 1), (&column.detail, SMALL, 3), (note, SMALL, 1)];
    (parts.map(|(text, style, max_lines)| lines(text, style, width, max_lines)).concat(), column.scored)
}

/// The first two rows, the best, and as many of the latest as fit.
fn shown_rows(rows: &[Row]) -> Vec<usize> {
    let best = rows.iter().rposition(|row| row.best);
    let (mut shown, others): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&at| at < 2 || Some(at) == best);
    shown.extend(others.iter().rev().take(MAX_ROWS - shown.len()));
    shown.sort_unstable();
    shown
}
