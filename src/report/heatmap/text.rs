//! Text styles, and the wrapping that plotters lacks.

use anyhow::{Result, anyhow};
use plotters::style::{FontDesc, FontFamily, FontStyle, register_font};

use crate::support::plain::one_line;

/// The PNG has the embedded font. An SVG's viewer takes the first of these that it has.
const FAMILY: &str = "DejaVu Sans, Verdana, sans-serif";
/// More than any place in the picture can show. It bounds the work on a very long string.
const MAX_CHARS: usize = 600;
/// plotters measures in whole pixels, so single characters are measured this much larger.
const MAGNIFIED: u32 = 100;
/// Chinese, Japanese, Korean and emoji start here. The font lacks most, and an SVG's viewer draws them square.
const FIRST_WIDE: char = '\u{2E80}';

/// Sizes are even, or plotters would round tall and short letters to different baselines.
pub(super) const TITLE: Style = Style { size: 26, weight: FontStyle::Bold };
pub(super) const STRONG: Style = Style { size: 16, weight: FontStyle::Bold };
pub(super) const BODY: Style = Style { size: 16, weight: FontStyle::Normal };
pub(super) const SMALL: Style = Style { size: 14, weight: FontStyle::Normal };

#[derive(Clone, Copy)]
pub(super) struct Style {
    pub size: u32,
    weight: FontStyle,
}

pub(super) fn register_fonts() -> Result<()> {
    register_font(FAMILY, FontStyle::Normal, dejavu::sans::regular())
        .and_then(|()| register_font(FAMILY, FontStyle::Bold, dejavu::sans::bold()))
        .map_err(|_| anyhow!("the embedded font is damaged"))
}

impl Style {
    pub(super) fn font(self, zoom: u32) -> FontDesc<'static> {
        FontDesc::new(FontFamily::Name(FAMILY), f64::from(self.size * zoom), self.weight)
    }

    pub(super) fn line_height(self) -> u32 {
        self.size + 2
    }

    /// Breaks at spaces where it can. The last line ends in `…` if the text was cut.
    pub(super) fn wrap(self, text: &str, width: u32, max_lines: usize) -> Vec<String> {
        let font = self.font(MAGNIFIED);
        let width_of = |c: char| match c {
            FIRST_WIDE.. => self.size * MAGNIFIED,
            _ => font.box_size(c.encode_utf8(&mut [0; 4])).map_or(0, |(width, _)| width),
        };
        let fitting = |text: &str, mut room: u32| {
            text.find(|c| room.checked_sub(width_of(c)).map(|left| room = left).is_none())
        };
        // Marks with no width could pile up over other rows, and XML has no way to write the other two.
        let is_unfit = |c| width_of(c) == 0 || matches!(c, '\u{FFFE}' | '\u{FFFF}');
        let text = one_line(text, MAX_CHARS).replace(is_unfit, "\u{FFFD}");
        let (mut rest, mut lines, room) = (text.as_str(), Vec::new(), width * MAGNIFIED);
        while let Some(end) = fitting(rest, room) {
            if lines.len() + 1 >= max_lines {
                let end = fitting(rest, room.saturating_sub(width_of('…'))).unwrap_or(end);
                lines.push(format!("{}…", rest[..end].trim_end()));
                return lines;
            }
            let end = if rest[end..].starts_with(' ') { end } else { rest[..end].rfind(' ').unwrap_or(end) };
            lines.push(rest[..end].into());
            rest = rest[end..].trim_start();
        }
        lines.extend((!rest.is_empty()).then(|| rest.into()));
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_by_measured_width() {
        register_fonts().unwrap();
        let [wide, narrow] = ["W", "i"].map(|letter| SMALL.wrap(&letter.repeat(100_000), 100, 1).concat());
        for line in [&wide, &narrow] {
            assert!(SMALL.font(1).box_size(line).unwrap().0 <= 100 && line.ends_with('…'), "{line}");
        }
        assert!(narrow.len() > 2 * wide.len());
        assert_eq!(SMALL.wrap("µs 漢\u{202E}\n×\u{301}", 100, 1), ["µs 漢 ×\u{FFFD}"]);
    }

    #[test]
    fn lines_break_at_spaces() {
        register_fonts().unwrap();
        let lines = SMALL.wrap("M=4096, N=2048, K=1024, L=1234567", 125, 2);
        assert_eq!(lines[0], "M=4096, N=2048,");
        assert!(lines.len() == 2 && lines[1].starts_with("K=1024") && lines[1].ends_with('…'));
    }
}
