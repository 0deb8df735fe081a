//! Small scans over C source and names.

/// Longer than any number in C. Looking further back from each quote would take quadratic time.
const MAX_NUMBER_BYTES: usize = 129;
const MAX_COMPARED_BYTES: usize = 100;

/// The source with comments and the insides of string and character literals turned into spaces.
/// Byte offsets and line numbers stay as they were.
pub fn blank_comments(source: &str) -> String {
    let bytes = source.as_bytes();
    let mut out = bytes.to_vec();
    let mut at = 0;
    while at < bytes.len() {
        let rest = &bytes[at..];
        let (blank, end) = if rest.starts_with(b"//") {
            let end = at + rest.iter().position(|&b| b == b'\n').unwrap_or(rest.len());
            (at..end, end)
        } else if rest.starts_with(b"/*") {
            let end = source[at + 2..].find("*/").map_or(bytes.len(), |found| at + found + 4);
            (at..end, end)
        } else if rest[0] == b'"' || (rest[0] == b'\'' && !in_number(&bytes[..at])) {
            let close = at + literal_length(rest);
            (at + 1..close, close + 1)
        } else {
            (at..at, at + 1)
        };
        out[blank].iter_mut().filter(|b| **b != b'\n').for_each(|b| *b = b' ');
        at = end;
    }
    String::from_utf8_lossy(&out).into_owned()
}

/// Whether a quote after `before` is a digit separator, as in `1'000`.
fn in_number(before: &[u8]) -> bool {
    let word =
        before.iter().rev().take(MAX_NUMBER_BYTES).take_while(|b| b.is_ascii_alphanumeric() || **b == b'\'');
    word.last().is_some_and(u8::is_ascii_digit)
}

/// The offset of the quote that closes the literal opening `rest`, or of the line's end.
fn literal_length(rest: &[u8]) -> usize {
    let mut at = 1;
    while at < rest.len() && rest[at] != rest[0] && rest[at] != b'\n' {
        at += if rest[at] == b'\\' { 2 } else { 1 };
    }
    at.min(rest.len())
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// The identifiers, keywords and numbers of some code, in order.
pub fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The words of a preprocessor line, starting with the directive's name.
pub fn directive(line: &str) -> Option<Vec<&str>> {
    line.trim_start().strip_prefix('#').map(|rest| words(rest).collect())
}

/// Each word, and each character of punctuation, with its offset.
pub fn tokens(code: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = code[end..].trim_start();
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let (token, start) = (&rest[..word.max(rest.chars().next()?.len_utf8())], code.len() - rest.len());
        end = start + token.len();
        Some((token, start))
    })
}

/// Splits `(inside) after` at the parenthesis that closes the first.
pub(crate) fn parenthesized(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start().strip_prefix('(')?;
    let close = outside_parentheses(text).find(|(_, c)| *c == ')')?.0;
    Some((&text[..close], text[close + 1..].trim_start()))
}

/// Splits at the commas that no parenthesis or brace encloses. Blank text has no items.
pub(crate) fn comma_separated(text: &str) -> Vec<&str> {
    let mut ends: Vec<usize> =
        outside_parentheses(text).filter(|(_, c)| *c == ',').map(|(at, _)| at).collect();
    ends.extend((!text.trim().is_empty()).then_some(text.len()));
    ends.into_iter().scan(0, |start, end| Some(text[std::mem::replace(start, end + 1)..end].trim())).collect()
}

fn outside_parentheses(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut depth = 0usize;
    text.char_indices().filter(move |(_, c)| {
        let outside = depth == 0;
        match c {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        outside
    })
}

/// `"; did you mean `x`?"` when one of `known` is close to `name`, else the known names as a list.
pub fn suggestion<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    // The distance needs memory for the product of the lengths, and a name can be as long as its file.
    let start = |text: &str| text[..text.floor_char_boundary(MAX_COMPARED_BYTES)].to_lowercase();
    let name = start(name);
    let distance = |other: &str| strsim::damerau_levenshtein(&name, &start(other));
    match known.iter().min_by_key(|other| distance(other)) {
        Some(best) if distance(best) <= (name.len() + 1) / 3 => format!("; did you mean `{best}`?"),
        Some(_) => format!("; expected one of: {}", known.join(", ")),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_literals_are_blanked_in_place() {
        let source = "a /* é\n */ b // c\n\"d\\\"//\" 'e' 1'000 f";
        assert_eq!(blank_comments(source), "a      \n    b     \n\"     \" ' ' 1'000 f");
    }

    #[test]
    fn near_names_are_suggested_and_far_ones_listed() {
        assert_eq!(suggestion("sofmax", ["sgemm", "softmax"]), "; did you mean `softmax`?");
        assert_eq!(suggestion("conv", ["sgemm", "softmax"]), "; expected one of: sgemm, softmax");
    }
}
