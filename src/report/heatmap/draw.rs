//! Draws a layout on any of plotters' back ends.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::colour::{self, FAILED, INK, MUTED, PAPER, RULE, UNSCALED};
use super::layout::{CHANGE_WIDTH, LABEL_WIDTH, Layout, Line, MARGIN, PADDING, Strip, height_of, lines};
use super::text::{BODY, SMALL, STRONG, Style};
use super::{Cell, Cells, Row};

const LEGEND_STEPS: u8 = 50;

type Area<Backend> = DrawingArea<Backend, Shift>;

/// `zoom` is the back end's pixels to each of the layout's.
pub(super) struct Painter<'a> {
    pub layout: &'a Layout<'a>,
    pub zoom: u32,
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

impl Painter<'_> {
    pub(super) fn draw<B: DrawingBackend>(&self, backend: B) -> DrawResult<(), B> {
        let page = backend.into_drawing_area();
        page.fill(&PAPER)?;
        let mut rest = self.inset(&page, MARGIN, MARGIN);
        for (height, strip) in &self.layout.strips {
            let area;
            (area, rest) = rest.split_vertically(height * self.zoom);
            match strip {
                Strip::Gap => {}
                Strip::Title(line) => self.write(&area, HPos::Left, INK, std::slice::from_ref(line))?,
                Strip::Remark(line) => self.write(&area, HPos::Left, MUTED, std::slice::from_ref(line))?,
                Strip::Headings(rows, columns) => self.headings(&area, *rows, columns)?,
                Strip::Row(row) => self.row(&area, row)?,
                Strip::Legend => self.legend(&area)?,
            }
        }
        page.present()
    }

    fn inset<B: DrawingBackend>(&self, area: &Area<B>, x: u32, y: u32) -> Area<B> {
        area.margin(y * self.zoom, y * self.zoom, x * self.zoom, x * self.zoom)
    }

    /// The places of a row's label, its change and its cells.
    fn split<B: DrawingBackend>(&self, strip: &Area<B>) -> [Area<B>; 3] {
        let (label, rest) = strip.split_horizontally(LABEL_WIDTH * self.zoom);
        let (change, grid) = rest.split_horizontally(CHANGE_WIDTH * self.zoom);
        [label.margin(0, 0, PADDING * self.zoom, 0), self.inset(&change, PADDING, 0), grid]
    }

    /// Stacks the lines around the middle of the area.
    fn write<B: DrawingBackend>(
        &self,
        area: &Area<B>,
        align: HPos,
        colour: RGBColor,
        lines: &[Line],
    ) -> DrawResult<(), B> {
        let (width, height) = area.dim_in_pixel();
        let x = match align {
            HPos::Left => 0,
            HPos::Center => width / 2,
            HPos::Right => width,
        };
        let mut bottom = height.saturating_sub(height_of(lines) * self.zoom) / 2;
        lines.iter().try_for_each(|(text, style)| {
            bottom += style.line_height() * self.zoom;
            let style = style.font(self.zoom).color(&colour).pos(Pos::new(align, VPos::Bottom));
            area.draw_text(text, &style, (x as i32, bottom as i32))
        })
    }

    /// Writes each text on one line, cut to the area's width.
    fn label<B: DrawingBackend>(
        &self,
        area: &Area<B>,
        align: HPos,
        colour: RGBColor,
        texts: &[(&str, Style)],
    ) -> DrawResult<(), B> {
        let width = area.dim_in_pixel().0 / self.zoom;
        let cut = texts.iter().flat_map(|(text, style)| lines(text, *style, width, 1));
        self.write(area, align, colour, &Vec::from_iter(cut))
    }

    fn headings<B: DrawingBackend>(
        &self,
        strip: &Area<B>,
        rows: [&str; 2],
        columns: &[(Vec<Line>, bool)],
    ) -> DrawResult<(), B> {
        let top = |area: &Area<B>, height: u32| area.split_vertically(height * self.zoom).0;
        let [label, change, grid] = self.split(strip);
        for (area, title) in [label, change].iter().zip(rows) {
            self.label(&top(area, STRONG.line_height()), HPos::Left, INK, &[(title, STRONG)])?;
        }
        for (area, (lines, scored)) in grid.split_evenly((1, columns.len())).iter().zip(columns) {
            self.write(&top(area, height_of(lines)), HPos::Center, if *scored { INK } else { MUTED }, lines)?;
        }
        Ok(())
    }

    fn row<B: DrawingBackend>(&self, strip: &Area<B>, row: &Row) -> DrawResult<(), B> {
        let [label, change, grid] = self.split(strip);
        if row.best {
            // The frame lies in the gaps around the row.
            let grown = |by: i32| strip.margin(-by, -by, -by, -by);
            grown(4 * self.zoom as i32).fill(&INK)?;
            grown(2 * self.zoom as i32).fill(&PAPER)?;
            self.label(&label, HPos::Left, INK, &[(&row.label, STRONG), ("★ best", STRONG)])?;
        } else {
            let rule = ((LABEL_WIDTH + CHANGE_WIDTH - PADDING) * self.zoom, self.zoom);
            strip.clone().shrink((0, 0), rule).fill(&RULE)?;
            self.label(&label, HPos::Left, INK, &[(&row.label, BODY)])?;
        }
        let colour = if matches!(row.cells, Cells::Failed { .. }) { MUTED } else { INK };
        self.write(&change, HPos::Left, colour, &lines(&row.change, SMALL, CHANGE_WIDTH - 2 * PADDING, 2))?;
        match &row.cells {
            Cells::Measured(cells) => {
                let shown = self.layout.columns.iter().map_while(|at| cells.get(*at));
                let areas = grid.split_evenly((1, self.layout.columns.len()));
                areas.iter().zip(shown).try_for_each(|(area, cell)| self.cell(area, cell))
            }
            Cells::Failed { verdict, reason } => {
                self.inset(&grid, 1, 1).fill(&FAILED)?;
                let texts = [(&*format!("✕ {verdict}"), STRONG), (reason, SMALL)];
                self.label(&self.inset(&grid, PADDING + 5, 0), HPos::Left, MUTED, &texts)
            }
        }
    }

    fn cell<B: DrawingBackend>(&self, area: &Area<B>, cell: &Cell) -> DrawResult<(), B> {
        let fill = cell.speedup().map_or(UNSCALED, |speedup| self.layout.scale.colour(speedup));
        self.inset(area, 1, 1).fill(&fill)?;
        let (text, colour) = match cell {
            Cell::Value { text, .. } => (text, colour::text_on(fill)),
            Cell::Note(note) => (note, MUTED),
        };
        let speedup = cell.speedup().map(times).unwrap_or_default();
        self.label(&self.inset(area, 5, 0), HPos::Center, colour, &[(&speedup, STRONG), (text, SMALL)])
    }

    fn legend<B: DrawingBackend>(&self, strip: &Area<B>) -> DrawResult<(), B> {
        let zoom = self.zoom;
        let parts = strip.split_by_breakpoints([54 * zoom, 354 * zoom], [0; 0]);
        for (area, indent, word) in [(&parts[0], 0, "slower"), (&parts[2], PADDING, "faster")] {
            self.label(&area.margin(0, 30 * zoom, indent * zoom, 0), HPos::Left, MUTED, &[(word, SMALL)])?;
        }
        // Each unit of the axis is half of the way from 1× to an end.
        let mut chart =
            ChartBuilder::on(&parts[1]).x_label_area_size(30 * zoom).build_cartesian_2d(-2.0..2.0, 0..1)?;
        let tick = |at: &f64| {
            let factor = (self.layout.scale.doublings * at.abs() / 2.0).exp2().round();
            if *at < 0.0 { format!("1/{factor}×") } else { format!("{factor}×") }
        };
        chart
            .configure_mesh()
            .disable_mesh()
            .axis_style(MUTED)
            .set_all_tick_mark_size(5 * zoom)
            .x_labels(5)
            .x_label_formatter(&tick)
            .label_style(SMALL.font(zoom).color(&MUTED))
            .draw()?;
        // Each step runs to the end of the bar, so that no seam shows when the SVG is scaled.
        let step = |step: u8| {
            let start = 4.0 * f64::from(step) / f64::from(LEGEND_STEPS) - 2.0;
            let colour = colour::at(f64::from(step) / f64::from(LEGEND_STEPS - 1));
            Rectangle::new([(start, 1), (2.0, 0)], colour.filled())
        };
        chart.draw_series((0..LEGEND_STEPS).map(step)).map(drop)
    }
}
