//! What both formats draw: rectangles, with text over them. Lengths are in pixels of the SVG.

use plotters::style::RGBColor;

use super::font::{Fonts, Line};

const LINE_SPACING: f32 = 1.35;
/// Half the height of a capital letter, in ems.
const HALF_CAP_HEIGHT: f32 = 0.365;

pub(super) struct Scene<'a> {
    pub fonts: &'a Fonts,
    pub width: f32,
    pub height: f32,
    pub fills: Vec<(Area, RGBColor)>,
    pub texts: Vec<Text>,
}

#[derive(Clone, Copy)]
pub(super) struct Area {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

pub(super) struct Text {
    pub x: f32,
    pub baseline: f32,
    pub line: Line,
    pub colour: RGBColor,
}

#[derive(Clone, Copy)]
pub(super) enum Align {
    Left,
    Centre,
    Right,
}

impl Area {
    pub(super) fn inset(self, x: f32, y: f32) -> Self {
        Self { x: self.x + x, y: self.y + y, width: self.width - 2.0 * x, height: self.height - 2.0 * y }
    }
}

impl Scene<'_> {
    pub(super) fn fill(&mut self, area: Area, colour: RGBColor) {
        self.fills.push((area, colour));
    }

    pub(super) fn frame(&mut self, area: Area, thickness: f32, colour: RGBColor) {
        self.fill(Area { height: thickness, ..area }, colour);
        self.fill(Area { y: area.y + area.height - thickness, height: thickness, ..area }, colour);
        self.fill(Area { width: thickness, ..area }, colour);
        self.fill(Area { x: area.x + area.width - thickness, width: thickness, ..area }, colour);
    }

    /// Stacks the lines around the middle of `area`, on whole pixels so that they stay sharp.
    pub(super) fn write(
        &mut self,
        area: Area,
        align: Align,
        colour: RGBColor,
        lines: impl IntoIterator<Item = Line>,
    ) {
        let lines: Vec<Line> = lines.into_iter().filter(|line| !line.text.is_empty()).collect();
        let height: f32 = lines.iter().map(|line| line.style.size * LINE_SPACING).sum();
        let mut top = area.y + (area.height - height) / 2.0;
        for line in lines {
            let indent = match align {
                Align::Left => 0.0,
                Align::Centre => (area.width - line.width) / 2.0,
                Align::Right => area.width - line.width,
            };
            let baseline = (top + line.style.size * (LINE_SPACING / 2.0 + HALF_CAP_HEIGHT)).round();
            top += line.style.size * LINE_SPACING;
            self.texts.push(Text { x: (area.x + indent).round(), baseline, line, colour });
        }
    }
}
