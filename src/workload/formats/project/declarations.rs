//! Splits C++ into its declarations by brackets alone, with no macro expanded.

use kopt_harness::spec::{Token, group_length};

/// A declaration's words before its body or value, less template parameters and attributes, and what ends them.
pub(super) fn head<'a>(mut tokens: &[Token<'a>]) -> (Vec<&'a str>, &'a str) {
    let mut found = Vec::new();
    loop {
        tokens = match tokens {
            [("template", _), rest @ ..] if rest.first().is_some_and(|next| next.0 == "<") => {
                &rest[group_length(rest)..]
            }
            [
                ("__attribute__" | "__align__" | "alignas" | "__launch_bounds__" | "decltype", _),
                rest @ ..,
            ] => &rest[group_length(rest)..],
            [("[", _), ..] => &tokens[group_length(tokens)..],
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
            length += if *word == "{" { group_length(&tokens[length..]) } else { 1 };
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
