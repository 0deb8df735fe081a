//! Splits C++ into its declarations by brackets alone, with no macro expanded.

/// A word, or one character of punctuation, with its offset.
pub(super) type Token<'a> = (&'a str, usize);

/// The length through the bracket that closes the first token.
pub(super) fn closed(tokens: &[Token], [open, close]: [&str; 2]) -> usize {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += i32::from(token.0 == open) - i32::from(token.0 == close);
        depth <= 0
    });
    end.map_or(tokens.len(), |end| end + 1)
}

/// A declaration's words before its body or value, less template parameters and attributes, and what ends them.
pub(super) fn head<'a>(mut tokens: &[Token<'a>]) -> (Vec<&'a str>, &'a str) {
    let mut found = Vec::new();
    loop {
        tokens = match tokens {
            [("template", _), rest @ ..] if rest.first().is_some_and(|next| next.0 == "<") => {
                &rest[closed(rest, ["<", ">"])..]
            }
            [
                ("__attribute__" | "__align__" | "alignas" | "__launch_bounds__" | "decltype", _),
                rest @ ..,
            ] => &rest[closed(rest, ["(", ")"])..],
            [("[", _), ..] => &tokens[closed(tokens, ["[", "]"])..],
            [("operator", _), ..] => return (found, "("),
            [(end @ ("(" | "{" | "=" | ";"), _), ..] => return (found, end),
            [(word, _), rest @ ..] => {
                found.push(*word);
                rest
            }
            [] => return (found, ";"),
        };
    }
}

pub(super) fn is_function(declaration: &[Token]) -> bool {
    let (words, end) = head(declaration);
    end == "(" && !matches!(words.first(), Some(&("typedef" | "static_assert")))
}

pub(super) fn before_body<'t, 'a>(declaration: &'t [Token<'a>]) -> &'t [Token<'a>] {
    declaration.split(|token| token.0 == "{").next().unwrap_or_default()
}

/// Namespaces and `extern "C"` blocks are looked through.
pub(super) fn declarations<'t, 'a>(mut tokens: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    let mut found = Vec::new();
    while !tokens.is_empty() {
        let (words, end) = head(tokens);
        let opens =
            end == "{" && (words.contains(&"namespace") || matches!(words[..], ["extern", "\"", "\""]));
        let skipped = match tokens {
            [("}" | ";", _), ..] => 1,
            [("public" | "private" | "protected", _), (":", _), ..] => 2,
            _ if opens => tokens.iter().position(|token| token.0 == "{").map_or(1, |at| at + 1),
            _ => 0,
        };
        let (mut length, ends_with_body) = (skipped, is_function(tokens));
        while let Some((word, _)) = tokens.get(length).filter(|_| skipped == 0) {
            length += closed(&tokens[length..], ["{", "}"]);
            // A constructor's initializers can be braces too.
            let goes_on = tokens.get(length).is_some_and(|next| matches!(next.0, "," | "{" | ")"));
            if *word == ";" || (*word == "{" && ends_with_body && !goes_on) {
                break;
            }
        }
        found.extend((skipped == 0).then(|| &tokens[..length]));
        tokens = &tokens[length..];
    }
    found
}
