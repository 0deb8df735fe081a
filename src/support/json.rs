//! JSON with comments and trailing commas.
//!
//! Both are overwritten with spaces, and serde_json parses what is left. So nothing else is loose,
//! and its positions still point into the user's file.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use kopt_harness::spec::suggestion;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{SEE_FIELDS, with_help};

const MAX_DEPTH: usize = 64;

/// A mistake at a byte offset.
struct Mistake {
    at: usize,
    cause: String,
    help: &'static str,
}

/// Errors read `file:line:column: cause`, then `help: fix`.
pub(crate) fn parse_json(text: &str, file: &Path) -> Result<Value> {
    parse(text).map_err(|Mistake { at, cause, help }| {
        let before = &text[..text.floor_char_boundary(at)];
        let line = 1 + before.matches('\n').count();
        let column = 1 + before.chars().rev().take_while(|&c| c != '\n').count();
        anyhow!("{}:{line}:{column}: {cause}\nhelp: {help}", file.display())
    })
}

/// Converts `value`, which lies at the path `at` in `file` (empty for the root).
pub(crate) fn from_json<T: DeserializeOwned>(value: &Value, file: &Path, at: &str) -> Result<T> {
    // Scripts write counts as 1e6 or 1024.0. A float that is read as it stands stays one.
    let retry = |_| serde_path_to_error::deserialize(with_whole_numbers(value.clone()));
    serde_path_to_error::deserialize(value).or_else(retry).map_err(|error| {
        let inner = error.path().to_string();
        let place = match inner.as_str() {
            "." => at.to_owned(),
            _ if at.is_empty() || inner.starts_with('[') => format!("{at}{inner}"),
            _ => format!("{at}.{inner}"),
        };
        let cause = error.inner().to_string();
        let cause = with_suggestion(&cause).or_else(|| in_json_terms(&cause)).unwrap_or(cause);
        let separator = if place.is_empty() { "" } else { ": " };
        with_help(anyhow!("{}: {place}{separator}{cause}", file.display()), SEE_FIELDS)
    })
}

fn with_whole_numbers(value: Value) -> Value {
    const EXACT_BELOW: f64 = (1u64 << 53) as f64;
    match value {
        Value::Array(items) => items.into_iter().map(with_whole_numbers).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, field)| (key, with_whole_numbers(field))).collect()
        }
        other => {
            // An integer has no -0.
            let whole = |number: &f64| {
                number.abs() < EXACT_BELOW && (*number as i64 as f64).to_bits() == number.to_bits()
            };
            other.as_f64().filter(whole).map_or(other, |number| (number as i64).into())
        }
    }
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`".
fn with_suggestion(message: &str) -> Option<String> {
    let (kind, rest) = message.strip_prefix("unknown ")?.split_once(" `")?;
    let (name, known) = rest.rsplit_once("`, expected ")?;
    let kind = if kind == "variant" { "value" } else { kind };
    Some(format!("unknown {kind} `{name}`{}", suggestion(name, known.split('`').skip(1).step_by(2))))
}

/// Rewrites serde's "invalid type: map, expected u32", whose names are Rust's.
fn in_json_terms(message: &str) -> Option<String> {
    let (found, wanted) = message.strip_prefix("invalid ")?.rsplit_once(", expected ")?;
    let found = match found.split_once(": ").map(|(_, found)| found) {
        Some("map") => "an object",
        Some("sequence") | None => "an array",
        Some(found) => found,
    };
    let wanted = match wanted {
        "u32" | "u64" | "usize" => "a whole number of 0 or more",
        "i64" => "a whole number",
        "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "an array",
        "path string" | "string or map" => "a string",
        _ if wanted == "a map" || wanted.starts_with("struct ") => "an object",
        other => other,
    };
    let quoted = found.strip_prefix("string \"").and_then(|rest| rest.strip_suffix('"'));
    let is_literal = quoted.is_some_and(|text| serde_json::from_str::<Value>(text).is_ok());
    Some(format!(
        "expected {wanted}, not {found}{}",
        if is_literal { "\nhelp: remove the quotes" } else { "" }
    ))
}

fn parse(text: &str) -> Result<Value, Mistake> {
    let (strict, duplicate) = make_strict(text)?;
    let value = serde_json::from_slice(&strict).map_err(|error| explain(&error, &strict))?;
    // A missing brace can look like a duplicate key, so syntax errors come first.
    duplicate.map_or(Ok(value), Err)
}

/// Blanks comments and trailing commas, limits the depth, and finds the first duplicate key.
fn make_strict(text: &str) -> Result<(Vec<u8>, Option<Mistake>), Mistake> {
    let mut out = text.as_bytes().to_vec();
    let mut keys_by_depth: Vec<HashSet<String>> = Vec::new();
    let mut duplicate = None;
    let mut previous = 0..0;
    let mut comma_after_value = None;
    let mut at = 0;
    while let Some(&byte) = out.get(at) {
        if byte.is_ascii_whitespace() {
            at += 1;
            continue;
        }
        if let Some(length) = comment_length(text, at)? {
            out[at..at + length].iter_mut().filter(|b| **b != b'\n').for_each(|b| *b = b' ');
            at += length;
            continue;
        }
        match (byte, comma_after_value.take()) {
            (b'[' | b'{', _) if keys_by_depth.len() == MAX_DEPTH => {
                let cause = format!("nested more than {MAX_DEPTH} levels deep");
                return Err(Mistake { at, cause, help: "look for brackets that are never closed" });
            }
            (b'[' | b'{', _) => keys_by_depth.push(HashSet::new()),
            (b']' | b'}', trailing_comma) => {
                keys_by_depth.pop();
                if let Some(comma) = trailing_comma {
                    out[comma] = b' ';
                }
            }
            (b',', _) if !matches!(&out[previous.clone()], b"[" | b"{" | b"," | b":") => {
                comma_after_value = Some(at);
            }
            (b':', _) => {
                if let Ok(key) = serde_json::from_slice::<String>(&out[previous.clone()])
                    && let Some(key) = keys_by_depth.last_mut().and_then(|keys| keys.replace(key))
                {
                    let cause = format!("the key {key:?} appears twice");
                    duplicate.get_or_insert(Mistake {
                        at: previous.start,
                        cause,
                        help: "remove one of them",
                    });
                }
            }
            _ => {}
        }
        previous = at..at + if byte == b'"' { string_length(&out[at..]) } else { 1 };
        at = previous.end;
    }
    Ok((out, duplicate))
}

fn comment_length(text: &str, at: usize) -> Result<Option<usize>, Mistake> {
    match text.as_bytes()[at..] {
        [b'/', b'/', ..] => Ok(Some(text[at..].find('\n').unwrap_or(text.len() - at))),
        [b'/', b'*', ..] => match text[at + 2..].find("*/") {
            Some(inside) => Ok(Some(inside + 4)),
            None => Err(Mistake { at, cause: "this comment never ends".into(), help: "close it with */" }),
        },
        _ => Ok(None),
    }
}

/// The length of the string that opens `rest`, with its quotes. An unclosed one takes everything.
fn string_length(rest: &[u8]) -> usize {
    let mut at = 1;
    while at < rest.len() && rest[at] != b'"' {
        at += if rest[at] == b'\\' { 2 } else { 1 };
    }
    rest.len().min(at + 1)
}

fn explain(error: &serde_json::Error, strict: &[u8]) -> Mistake {
    if strict.trim_ascii().is_empty() {
        return Mistake {
            at: 0,
            cause: "there is no JSON value".into(),
            help: "write an object, such as {}",
        };
    }
    let lines_before = strict.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    let at = (lines_before.map(<[u8]>::len).sum::<usize>() + error.column()).saturating_sub(1);
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    let (cause, help) = match cause {
        _ if strict.get(at..).is_some_and(|rest| rest.starts_with(b"```")) => {
            ("this is a Markdown code fence", "remove the ``` lines around the JSON")
        }
        "invalid escape" => (
            "a backslash starts an escape that JSON does not have",
            r#"write a Windows path with / or with doubled backslashes: "C:/kernels" or "C:\\kernels""#,
        ),
        _ if cause.starts_with("control character") => (
            "a string holds a line break or another control character",
            r#"close the string on its line, and write \n, \t or \\ (as at the end of "C:\\kernels\\")"#,
        ),
        _ if error.is_eof() => ("the file ends too early", "close every string, bracket and brace"),
        _ if cause.starts_with("expected `,`") => {
            (cause, "separate items with commas; numbers have no spaces")
        }
        "expected `:`" => (cause, "put a colon between a key and its value"),
        "key must be a string" => (cause, "put the key in straight double quotes; comments start with //"),
        "trailing characters" => (cause, "keep one top-level value, and check that the brackets match"),
        _ if cause.contains("number") => (cause, "write a finite decimal number, such as 1024, 0.5 or 1e-5"),
        _ => (
            "expected a value",
            "write a string in straight double quotes, a number, true, false, null, an array or an object",
        ),
    };
    Mistake { at, cause: cause.to_owned(), help }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value> {
        parse_json(text, Path::new("f.json"))
    }

    #[test]
    fn comments_and_trailing_commas_are_allowed() {
        let text =
            "// é\n{\"a\": [1, /* ] */ 18446744073709551615, /**/ ], \"b\": {\"a\": \"//,]\\\"\",}, // x\n}";
        assert_eq!(read(text).unwrap(), json!({"a": [1, u64::MAX], "b": {"a": "//,]\""}}));
        assert!(read(&("[".repeat(64) + &"]".repeat(64))).is_ok());
    }

    #[test]
    fn nothing_else_is_loose() {
        let texts = ["[,]", "{,}", "[1,,]", "{\"a\":,}", "{a: 1}", "['a']", "[0x1]", "[+1]", "[.5]", "[01]"];
        for text in texts.into_iter().chain(["[NaN]", "[1e999]", "1 2", "[1/**/2]", "1,", "]", "\"\\"]) {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn errors_give_place_cause_and_fix() {
        let deep = "[".repeat(100_000);
        let cases = [
            ("[1 024]", "f.json:1:4: expected `,` or `]`"),
            ("/* é */ [\"é\" 2]", "f.json:1:14: "),
            ("{\"a\": 1,\n \"\\u0061\": 2}", "f.json:2:2: the key \"a\" appears twice"),
            (r#"{"p": "C:\kernels"}"#, "Windows path"),
            (r#"{"p": "C:\users\me"}"#, "Windows path"),
            ("[\"a\n]", "f.json:1:4: a string holds a line break"),
            ("{} /* x", "f.json:1:4: this comment never ends"),
            (" // nothing", "no JSON value"),
            (&deep, "f.json:1:65: nested more than 64"),
        ];
        for (text, expected) in cases {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(expected) && error.contains("\nhelp: "), "{error}");
        }
    }

    #[test]
    fn typed_errors_give_the_path_and_a_suggestion() {
        #[derive(Debug, Deserialize, PartialEq)]
        #[serde(rename_all = "lowercase")]
        enum Purpose {
            Correctness,
            Performance,
        }
        #[derive(Debug, Deserialize, PartialEq)]
        #[serde(deny_unknown_fields)]
        struct Case {
            purpose: Purpose,
        }
        let error = |value, at| from_json::<Vec<Case>>(&value, Path::new("f"), at).unwrap_err().to_string();
        assert_eq!(
            error(json!([{"purpose": "perfomance"}]), "cases"),
            "f: cases[0].purpose: unknown value `perfomance`; did you mean `performance`?"
        );
        assert!(error(json!([{"purpos": 1}]), "").ends_with("`purpos`; did you mean `purpose`?"));
        assert!(error(json!(1), "").starts_with("f: expected an array, not integer `1`"));
    }

    proptest::proptest! {
        #[test]
        fn any_text_is_survived_and_plain_json_keeps_its_meaning(text in r#"[\[\]{}:,"\\/*1aé \n]{0,16}"#) {
            if let Ok(value) = read(&text) && let Ok(plain) = serde_json::from_str::<Value>(&text) {
                assert_eq!(value, plain);
            }
        }
    }
}
