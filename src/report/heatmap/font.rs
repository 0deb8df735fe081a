//! Measures, shortens and wraps text in the embedded font.

use ab_glyph::{Font, FontRef, GlyphId};
use anyhow::{Context, Result};

use crate::support::plain::one_line;

/// DejaVu's design grid.
pub(super) const UNITS_PER_EM: f32 = 2048.0;
/// More than any place in the picture can show. It bounds the work on a very long string.
const MAX_CHARS: usize = 600;

#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Pixels to the em.
    pub size: f32,
    pub bold: bool,
}

pub(super) struct Fonts {
    regular: FontRef<'static>,
    bold: FontRef<'static>,
}

/// One line of text, ready to draw.
pub(super) struct Line {
    pub text: String,
    pub style: Style,
    /// Each glyph and its distance from the start, in font units.
    pub glyphs: Vec<(GlyphId, f32)>,
    /// In pixels.
    pub width: f32,
}

impl Fonts {
    pub(super) fn load() -> Result<Self> {
        let parse = |bytes| FontRef::try_from_slice(bytes).context("the embedded font is damaged");
        Ok(Self { regular: parse(dejavu::sans::regular())?, bold: parse(dejavu::sans::bold())? })
    }

    pub(super) fn face(&self, style: Style) -> &FontRef<'static> {
        if style.bold { &self.bold } else { &self.regular }
    }

    /// One line of at most `width` pixels, which ends in `…` if the text was cut.
    pub(super) fn fit(&self, text: &str, style: Style, width: f32) -> Line {
        let line = self.set(&self.drawable(text, style), style);
        if line.width <= width {
            return line;
        }
        let kept = line.within(width - self.set("…", style).width);
        self.set(&format!("{}…", kept.trim_end()), style)
    }

    /// Breaks at spaces where it can. The last line is cut to fit.
    pub(super) fn wrap(&self, text: &str, style: Style, width: f32, max_lines: usize) -> Vec<Line> {
        let text = self.drawable(text, style);
        let (mut rest, mut lines) = (text.as_str(), Vec::new());
        while !rest.is_empty() {
            let whole = self.set(rest, style);
            if whole.width <= width || lines.len() + 1 >= max_lines {
                lines.push(self.fit(rest, style, width));
                break;
            }
            let fitting = whole.within(width);
            let at_space = rest[fitting.len()..].starts_with(' ');
            let end = fitting.rfind(' ').filter(|_| !at_space).unwrap_or(fitting.len());
            lines.push(self.set(&rest[..end], style));
            rest = rest[end..].trim_start();
        }
        lines
    }

    /// Replaces what the font lacks, and marks with no width, which could pile up over other rows.
    fn drawable(&self, text: &str, style: Style) -> String {
        let face = self.face(style);
        let has = |c: char| face.glyph_id(c).0 != 0 && face.h_advance_unscaled(face.glyph_id(c)) > 0.0;
        one_line(text, MAX_CHARS)
            .chars()
            .map(|c| if has(c) { c } else { char::REPLACEMENT_CHARACTER })
            .collect()
    }

    fn set(&self, text: &str, style: Style) -> Line {
        let face = self.face(style);
        let (mut glyphs, mut pen) = (Vec::<(GlyphId, f32)>::new(), 0.0);
        for id in text.chars().map(|c| face.glyph_id(c)) {
            pen += glyphs.last().map_or(0.0, |&(previous, _)| face.kern_unscaled(previous, id));
            glyphs.push((id, pen));
            pen += face.h_advance_unscaled(id);
        }
        Line { text: text.to_owned(), style, glyphs, width: pen * style.size / UNITS_PER_EM }
    }
}

impl Line {
    /// The start of a text that is too wide, as far as it fits.
    fn within(&self, width: f32) -> &str {
        let starts = self.text.char_indices().zip(&self.glyphs);
        let fitting = starts.take_while(|(_, (_, pen))| pen * self.style.size / UNITS_PER_EM <= width);
        &self.text[..fitting.last().map_or(0, |((at, _), _)| at)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STYLE: Style = Style { size: 12.0, bold: false };

    #[test]
    fn text_is_cut_by_measured_width() {
        let fonts = Fonts::load().unwrap();
        let [wide, narrow] = ["W", "i"].map(|letter| fonts.fit(&letter.repeat(100_000), STYLE, 100.0));
        assert!(wide.width <= 100.0 && narrow.width <= 100.0 && wide.text.ends_with('…'));
        assert!(narrow.glyphs.len() > 3 * wide.glyphs.len());
        assert_eq!(fonts.fit("µs 漢\u{202E}\n×", STYLE, 100.0).text, "µs \u{FFFD} ×");
    }

    #[test]
    fn lines_break_at_spaces() {
        let lines = Fonts::load().unwrap().wrap("M=4096, N=2048, K=1024, L=1234567", STYLE, 125.0, 2);
        assert_eq!(lines[0].text, "M=4096, N=2048,");
        assert!(lines.len() == 2 && lines[1].text.starts_with("K=1024") && lines[1].text.ends_with('…'));
    }
}
