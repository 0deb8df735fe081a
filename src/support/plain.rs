//! Makes text from a model or a compiler safe to show.

use std::iter::Peekable;
use std::str::Chars;

/// Keeps newlines and tabs. Drops terminal escape sequences, other control characters, and the
/// marks that reorder text.
pub(crate) fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\n' | '\t' => out.push(c),
            '\u{1B}' => skip_control_sequence(&mut chars),
            '\u{2028}' | '\u{2029}' => out.push('\n'),
            '\u{061C}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {}
            _ if c.is_control() => {}
            _ => out.push(c),
        }
    }
    out
}

/// Printable text on one line of at most `max_chars` characters, ending in `…` if it was cut.
pub(crate) fn one_line(text: &str, max_chars: usize) -> String {
    let line = printable(text).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= max_chars {
        return line;
    }
    let Some(kept) = max_chars.checked_sub(1) else { return String::new() };
    format!("{}…", line.chars().take(kept).collect::<String>().trim_end())
}

/// Skips the `[1;31m` of a colour code. Other sequences are harmless without their escape.
fn skip_control_sequence(chars: &mut Peekable<Chars>) {
    if chars.next_if_eq(&'[').is_some() {
        while chars.next_if(|c| matches!(c, ' '..='?')).is_some() {}
        chars.next_if(|c| matches!(c, '@'..='~'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_text_and_layout_survive() {
        assert_eq!(printable("\x1b[1;31mred\x1b[0m\r\n\tµs\x07\u{9B}\u{202E}!\x1b"), "red\n\tµs!");
    }

    #[test]
    fn lines_are_joined_and_cut_by_characters() {
        for (max_chars, line) in [(7, "ééé b c"), (6, "ééé b…"), (5, "ééé…"), (1, "…"), (0, "")]
        {
            assert_eq!(one_line(" ééé\n\tb  c\n", max_chars), line);
        }
    }
}
