//! Turns JSON into a type, with errors that name the field and the fix.
//!
//! serde's errors hold only a message, in Rust's terms, so the common ones are reworded.

use std::path::Path;

use anyhow::{Result, anyhow};
use kopt_harness::spec::suggestion;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The fix for a field that has no more particular one.
pub(crate) const SEE_FIELDS: &str = "docs/workloads.md gives the form of each field";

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
        let cause = with_suggestion(&cause)
            .or_else(|| in_json_terms(&cause))
            .unwrap_or_else(|| format!("{cause}\nhelp: {SEE_FIELDS}"));
        let separator = if place.is_empty() { "" } else { ": " };
        anyhow!("{}: {place}{separator}{cause}", file.display())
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
    let help = if is_literal { "remove the quotes" } else { SEE_FIELDS };
    Some(format!("expected {wanted}, not {found}\nhelp: {help}"))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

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
}
