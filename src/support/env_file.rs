//! The lines of a `.env` file.
//!
//! dotenvy cannot read them: it expands `$` and `\`, which keys and Windows paths hold, and has no option to stop it.
//! The last test shows that.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, anyhow};

/// Windows ignores case in variable names.
pub(super) fn canonical(name: &str) -> String {
    if cfg!(windows) { name.to_ascii_uppercase() } else { name.to_owned() }
}

/// Errors never quote the file, since any line of it may hold a key.
pub(super) fn parse(text: &str, path: &Path) -> Result<HashMap<String, String>> {
    let mut variables = HashMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        if !rest.starts_with('#') {
            let (name, value, after) = assignment(rest).map_err(|cause| {
                let line = 1 + text[..text.len() - rest.len()].matches('\n').count();
                anyhow!("{}:{line}: {cause}", path.display())
            })?;
            variables.insert(canonical(name), value.to_owned());
            rest = after;
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next.trim_start());
    }
    Ok(variables)
}

/// The name and value that open `text`, and what follows, from within the value's last line.
fn assignment(text: &str) -> Result<(&str, &str, &str), &'static str> {
    const MALFORMED: &str =
        "this line is not an assignment\nhelp: write NAME=value, or start a comment with #";
    let (name, rest) = text.split_once('=').ok_or(MALFORMED)?;
    let name = name.strip_prefix("export").filter(|name| name.starts_with([' ', '\t'])).unwrap_or(name);
    let name = name.trim_matches([' ', '\t']);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err(MALFORMED);
    }
    let start = rest.trim_start_matches([' ', '\t']);
    if let Some(quote) = start.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        let (value, after) = quoted(&start[1..], quote)
            .ok_or("the value does not end with its closing quote\nhelp: close the quote, with only a comment after it")?;
        return Ok((name, value, after));
    }
    let line = rest.lines().next().unwrap_or_default();
    let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with([' ', '\t']));
    Ok((name, line[..comment.map_or(line.len(), |(at, _)| at)].trim(), rest))
}

/// Splits at the closing quote. Other tools' values may span lines or hold `\"`, and must not stop
/// kopt, while `"C:\dir\"` must still close.
fn quoted(text: &str, quote: char) -> Option<(&str, &str)> {
    for (at, _) in text.match_indices(quote) {
        let (value, after) = (&text[..at], &text[at + 1..]);
        if matches!(after.trim_start_matches([' ', '\t']).chars().next(), None | Some('\n' | '#')) {
            return Some((value, after));
        }
        if !value.ends_with('\\') {
            break;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> HashMap<String, String> {
        parse(text, Path::new(".env")).unwrap()
    }

    #[test]
    fn values_are_read_as_written() {
        let cases = [
            ("A=sk-a$bc=", "sk-a$bc="),
            ("  export\tA = b c  # note", "b c"),
            (r"A=C:\new\tools", r"C:\new\tools"),
            (r#"A="C:\new\" # "note""#, r"C:\new\"),
            ("A='b # c'", "b # c"),
            ("A=b#c", "b#c"),
            ("A= # note", ""),
            ("A=\nB=1", ""),
            ("# it's A=0\n\nA=1\nA=2", "2"),
            ("PEM=\"x\n\\\"y\\\" z\"\nA=after", "after"),
        ];
        for (text, value) in cases {
            assert_eq!(variables(text)["A"], value, "{text}");
        }
    }

    #[test]
    fn errors_name_the_line_and_hide_it() {
        for line in ["sk-hidden", "A=\"sk-hidden", "A='sk'hidden", "sk hidden=1", "=hidden"] {
            let text = format!("# note\nB=1\n{line}\nC=\"2\"");
            let error = parse(&text, Path::new(".env")).unwrap_err().to_string();
            assert!(error.starts_with(".env:3: ") && !error.contains("hidden"), "{error}");
        }
    }

    #[test]
    fn dotenvy_changes_or_refuses_values_that_users_write() {
        let cases = [
            ("A=sk-a$b9c", "sk-a$b9c"),
            ("A=\"sk-a$b9c\"", "sk-a$b9c"),
            (r"A=C:\new", r"C:\new"),
            (r"A=C:\tools", r"C:\tools"),
            (r"A='C:\tools\'", r"C:\tools\"),
            ("A=two words", "two words"),
            ("A=1  # it's a note", "1"),
        ];
        for (text, value) in cases {
            let theirs = dotenvy::from_read_iter(text.as_bytes()).next().unwrap().ok();
            assert_ne!(theirs, Some(("A".into(), value.into())), "{text}");
            assert_eq!(variables(text)["A"], value, "{text}");
        }
    }
}
