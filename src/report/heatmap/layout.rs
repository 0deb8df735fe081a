//! Places the title, the table and the legend.

use super::colour::{self, FAILED, INK, MUTED, RULE, Scale, UNSCALED};
use super::font::{Fonts, Line, Style};
use super::scene::{Align, Area, Scene};
use super::{Cell, Cells, Column, Heatmap, Row};

const MAX_ROWS: usize = 60;
const MAX_COLUMNS: usize = 64;

const MARGIN: f32 = 28.0;
const PADDING: f32 = 10.0;
const LABEL_WIDTH: f32 = 100.0;
const CHANGE_WIDTH: f32 = 270.0;
const GRID_X: f32 = MARGIN + LABEL_WIDTH + CHANGE_WIDTH;
const MIN_GRID_WIDTH: f32 = 400.0;
const MIN_COLUMN_WIDTH: f32 = 132.0;
const ROW_HEIGHT: f32 = 46.0;
/// White space sets the best row's frame off from the dark cells that tend to surround it.
const FRAME_GAP: f32 = 6.0;
const TEXT_HEIGHT: f32 = 18.0;
const LEGEND_STEPS: u8 = 50;
const LEGEND_STEP_WIDTH: f32 = 6.0;

const TITLE: Style = Style { size: 21.0, bold: true };
const STRONG: Style = Style { size: 13.0, bold: true };
const BODY: Style = Style { size: 13.0, bold: false };
const SMALL: Style = Style { size: 12.0, bold: false };
const FINE: Style = Style { size: 11.0, bold: false };

/// A scene that is filled from the top down.
struct Page<'a> {
    scene: Scene<'a>,
    fonts: &'a Fonts,
    scale: Scale,
    columns: Vec<usize>,
    column_width: f32,
}

pub(super) fn compose<'a>(map: &Heatmap, fonts: &'a Fonts) -> Scene<'a> {
    let rows = shown_rows(&map.rows);
    // The last column is kept because it is usually the mean.
    let count = map.columns.len();
    let columns: Vec<usize> = (0..count).filter(|&at| at < MAX_COLUMNS - 1 || at + 1 == count).collect();
    let slots = columns.len().max(1) as f32;
    let column_width = (MIN_GRID_WIDTH / slots).ceil().max(MIN_COLUMN_WIDTH);
    let cells = rows.iter().flat_map(|&at| match &map.rows[at].cells {
        Cells::Measured(cells) => cells.as_slice(),
        Cells::Failed { .. } => &[],
    });
    let scale = Scale::covering(cells.filter_map(Cell::speedup));
    let width = GRID_X + slots * column_width + MARGIN;
    let scene = Scene { fonts, width, height: MARGIN, fills: Vec::new(), texts: Vec::new() };
    let mut page = Page { scene, fonts, scale, columns, column_width };

    page.heading(map);
    page.column_titles(&map.columns, map.row_titles);
    let mut next = 0;
    for at in rows {
        if at > next {
            page.remark(&format!("{} of {} rows left out", at - next, map.rows.len()));
        }
        page.row(&map.rows[at]);
        next = at + 1;
    }
    if map.rows.is_empty() {
        page.remark("No candidates yet");
    }
    if count > MAX_COLUMNS {
        page.remark(&format!("{} of {count} columns left out", count - MAX_COLUMNS));
    }
    page.legend();
    page.paragraph(&map.footnote, FINE);
    page.take(MARGIN - PADDING);
    page.scene
}

/// The first two rows, the best, and as many of the latest as fit.
fn shown_rows(rows: &[Row]) -> Vec<usize> {
    let best = rows.iter().rposition(|row| row.best);
    let (mut shown, others): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&at| at < 2 || Some(at) == best);
    shown.extend(others.iter().rev().take(MAX_ROWS - shown.len()));
    shown.sort_unstable();
    shown
}

fn times(speedup: f64) -> String {
    match speedup {
        0.01..9.995 => format!("{speedup:.2}×"),
        9.995..99.95 => format!("{speedup:.1}×"),
        99.95..1e6 => format!("{speedup:.0}×"),
        0.0001..0.01 => format!("{speedup:.4}×"),
        _ => format!("{speedup:.1e}×"),
    }
}

impl Page<'_> {
    /// Extends the page by a strip between the margins.
    fn take(&mut self, height: f32) -> Area {
        let y = self.scene.height;
        self.scene.height += height;
        Area { x: MARGIN, y, width: self.scene.width - 2.0 * MARGIN, height }
    }

    fn slot(&self, strip: Area, index: usize) -> Area {
        Area { x: GRID_X + index as f32 * self.column_width, width: self.column_width, ..strip }
    }

    fn label(&mut self, area: Area, align: Align, text: &str) {
        self.scene.write(area, align, MUTED, [self.fonts.fit(text, SMALL, area.width)]);
    }

    fn paragraph(&mut self, text: &str, style: Style) {
        for line in self.fonts.wrap(text, style, self.scene.width - 2.0 * MARGIN, 4) {
            let strip = self.take(TEXT_HEIGHT);
            self.scene.write(strip, Align::Left, MUTED, [line]);
        }
    }

    fn heading(&mut self, map: &Heatmap) {
        let strip = self.take(32.0);
        self.scene.write(strip, Align::Left, INK, [self.fonts.fit(&map.title, TITLE, strip.width)]);
        self.paragraph(&map.subtitle, BODY);
        self.take(TEXT_HEIGHT);
    }

    fn column_titles(&mut self, columns: &[Column], row_titles: [&str; 2]) {
        let (fonts, width) = (self.fonts, self.column_width - PADDING);
        let shown: Vec<&Column> = self.columns.iter().map(|&at| &columns[at]).collect();
        let detail = |column: &&Column| {
            let mut lines = fonts.wrap(&column.detail, FINE, width, 3);
            lines.extend((!column.scored).then(|| fonts.fit("not scored", FINE, width)));
            lines
        };
        let details: Vec<Vec<Line>> = shown.iter().map(detail).collect();
        let step = 15.0;
        let titles = self.take(TEXT_HEIGHT);
        let below = self.take(details.iter().map(Vec::len).max().unwrap_or(0) as f32 * step + 8.0);
        for (x, text) in [MARGIN, MARGIN + LABEL_WIDTH].into_iter().zip(row_titles) {
            self.scene.write(
                Area { x: x + PADDING, ..titles },
                Align::Left,
                INK,
                [fonts.fit(text, STRONG, width)],
            );
        }
        for (index, (column, lines)) in shown.iter().zip(details).enumerate() {
            let title = fonts.fit(&column.title, STRONG, width);
            self.scene.write(
                self.slot(titles, index),
                Align::Centre,
                if column.scored { INK } else { MUTED },
                [title],
            );
            let area = Area { height: lines.len() as f32 * step + 2.0, ..self.slot(below, index) };
            self.scene.write(area, Align::Centre, MUTED, lines);
        }
    }

    fn remark(&mut self, text: &str) {
        let strip = self.take(30.0);
        self.label(strip.inset(PADDING, 0.0), Align::Left, text);
    }

    fn row(&mut self, row: &Row) {
        if row.best {
            self.take(FRAME_GAP);
        }
        let (fonts, strip) = (self.fonts, self.take(ROW_HEIGHT));
        if !row.best {
            self.scene.fill(Area { width: GRID_X - MARGIN - PADDING, height: 1.0, ..strip }, RULE);
        }

        let area = Area { x: MARGIN + PADDING, width: LABEL_WIDTH - PADDING, ..strip };
        let label = fonts.fit(&row.label, if row.best { STRONG } else { BODY }, area.width);
        let mark = row.best.then(|| fonts.fit("★ best", STRONG, area.width));
        self.scene.write(area, Align::Left, INK, [label].into_iter().chain(mark));

        let area = Area { x: MARGIN + LABEL_WIDTH, width: CHANGE_WIDTH, ..strip }.inset(PADDING, 0.0);
        let colour = if matches!(row.cells, Cells::Failed { .. }) { MUTED } else { INK };
        self.scene.write(area, Align::Left, colour, fonts.wrap(&row.change, SMALL, area.width, 2));

        match &row.cells {
            Cells::Measured(cells) => {
                for index in 0..self.columns.len() {
                    if let Some(cell) = cells.get(self.columns[index]) {
                        self.cell(self.slot(strip, index).inset(1.0, 1.0), cell);
                    }
                }
            }
            Cells::Failed { verdict, reason } => {
                let band =
                    Area { x: GRID_X, width: self.scene.width - MARGIN - GRID_X, ..strip }.inset(1.0, 1.0);
                self.scene.fill(band, FAILED);
                let area = band.inset(PADDING + 4.0, 0.0);
                let lines = [
                    fonts.fit(&format!("✕ {verdict}"), STRONG, area.width),
                    fonts.fit(reason, SMALL, area.width),
                ];
                self.scene.write(area, Align::Left, MUTED, lines);
            }
        }
        if row.best {
            self.scene.frame(strip.inset(-4.0, -4.0), 2.0, INK);
            self.take(FRAME_GAP);
        }
    }

    fn cell(&mut self, area: Area, cell: &Cell) {
        let fill = cell.speedup().map_or(UNSCALED, |speedup| self.scale.colour(speedup));
        self.scene.fill(area, fill);
        let area = area.inset(4.0, 0.0);
        match cell {
            Cell::Value { text, .. } => {
                let speedup = cell.speedup().map(times).unwrap_or_default();
                let lines =
                    [self.fonts.fit(&speedup, STRONG, area.width), self.fonts.fit(text, SMALL, area.width)];
                self.scene.write(area, Align::Centre, colour::text_on(fill), lines);
            }
            Cell::Note(note) => self.label(area, Align::Centre, note),
        }
    }

    fn legend(&mut self) {
        self.take(22.0);
        let strip = self.take(12.0);
        let bar = Area { x: MARGIN + 54.0, width: f32::from(LEGEND_STEPS) * LEGEND_STEP_WIDTH, ..strip };
        for step in 0..LEGEND_STEPS {
            // Each step runs to the end of the bar, so that no seam shows when the SVG is scaled.
            let offset = f32::from(step) * LEGEND_STEP_WIDTH;
            let colour = colour::at(f64::from(step) / f64::from(LEGEND_STEPS - 1));
            self.scene.fill(Area { x: bar.x + offset, width: bar.width - offset, ..bar }, colour);
        }
        self.label(Area { width: bar.x - MARGIN - PADDING, ..strip }, Align::Right, "slower");
        self.label(Area { x: bar.x + bar.width + PADDING, ..bar }, Align::Left, "faster");

        let ticks = self.take(24.0);
        for tick in -2..=2_i8 {
            let factor = (self.scale.doublings * f64::from(tick.abs()) / 2.0).exp2().round();
            let text = if tick < 0 { format!("1/{factor}×") } else { format!("{factor}×") };
            let area = Area { x: bar.x + bar.width * f32::from(tick) / 4.0, width: bar.width, ..ticks };
            self.scene.write(area, Align::Centre, MUTED, [self.fonts.fit(&text, FINE, area.width)]);
        }
        self.take(6.0);
    }
}
