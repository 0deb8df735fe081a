use std::collections::BTreeSet;
use std::path::Path;

use regex_lite::Regex;
use serde_json::Value;

use super::{read_line, write_line};
use crate::journal::migrations::migrate;

const JOURNALS: [&str; 16] = [
    "tests/fixtures/run-format-1",
    "tests/fixtures/run-format-2",
    "tests/fixtures/lines-format-1",
    "tests/fixtures/lines-format-2",
    "tests/fixtures/lines-other-data",
    "tests/fixtures/lines-real-values",
    "tests/fixtures/lines-python-baseline",
    "tests/fixtures/lines-gradient",
    "tests/fixtures/lines-failed-check",
    "tests/fixtures/lines-units",
    "tests/fixtures/lines-allclose",
    "tests/fixtures/lines-tensor-peak",
    "tests/fixtures/lines-definition",
    "tests/fixtures/lines-language",
    "tests/fixtures/gemm-format-1",
    "results/row-norm-h200",
];

fn migrated(folder: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(Path::new(folder).join("journal.jsonl")).unwrap();
    let lines = (1..).zip(text.lines().map(|line| serde_json::from_str(line).unwrap())).collect();
    migrate(lines, folder.as_ref()).unwrap().into_iter().map(|(_, line)| line).collect()
}

fn rewritten(line: &Value) -> anyhow::Result<Value> {
    read_line(line).and_then(|entry| write_line(&entry.event, entry.stamp))
}

#[test]
fn every_stored_line_is_written_back_as_it_was_read() {
    for folder in JOURNALS {
        for line in migrated(folder) {
            assert_eq!(rewritten(&line).unwrap(), line, "{folder}");
        }
    }
}

/// Collects each field's path, with whether it has a value there.
fn fields(json: &Value, path: &str, found: &mut BTreeSet<(String, bool)>) {
    found.insert((path.into(), !json.is_null() && json.as_array().is_none_or(|items| !items.is_empty())));
    json.as_array().into_iter().flatten().for_each(|item| fields(item, &format!("{path}/*"), found));
    for (name, value) in json.as_object().into_iter().flatten() {
        let is_map = path.ends_with("/resources") || path.ends_with("/files");
        fields(value, &format!("{path}/{}", if is_map { "*" } else { name }), found);
    }
}

#[test]
fn the_fixtures_give_every_field_a_value() {
    let mut found = BTreeSet::new();
    JOURNALS.into_iter().flat_map(migrated).for_each(|line| fields(&line, "", &mut found));
    let empty = found.iter().filter(|(path, _)| !found.contains(&(path.clone(), true)));
    assert_eq!(Vec::from_iter(empty.map(|(path, _)| path)), [""; 0]);
}

#[test]
fn the_fixtures_hold_every_variant_and_optional_field() {
    let stored = Value::from_iter(JOURNALS.into_iter().flat_map(migrated)).to_string();
    let declared = [include_str!("run.rs"), include_str!("results.rs")].concat();
    let name = Regex::new(r#"(?:as "|#\[optional\] )(\w+)"#).unwrap();
    let names = Vec::from_iter(name.captures_iter(&declared).map(|found| format!("\"{}\"", &found[1])));
    assert!(names.len() > 80, "{names:?}");
    assert_eq!(Vec::from_iter(names.iter().filter(|name| !stored.contains(*name))), [""; 0]);
}

#[test]
fn a_misspelt_name_is_an_error_that_says_where() {
    let line = migrated(JOURNALS[1]).into_iter().find(|line| line.get("evaluated").is_some()).unwrap();
    for (name, error) in [
        ("\"reason\"", "in `result`: in `evaluation`: `reason` is missing"),
        ("\"correct\"", "in `result`: in `evaluation`: in `verdict`: `misspelt` is unknown"),
    ] {
        let line = serde_json::from_str(&line.to_string().replace(name, "\"misspelt\"")).unwrap();
        assert_eq!(format!("{:#}", rewritten(&line).unwrap_err()), error);
    }
}

#[test]
fn a_migration_leaves_current_lines_alone() {
    for folder in JOURNALS {
        let once = Vec::from_iter((1..).zip(migrated(folder)));
        assert_eq!(migrate(once.clone(), folder.as_ref()).unwrap(), once, "{folder}");
    }
}

#[test]
fn each_format_1_reply_from_an_api_gets_one_request() {
    let told = |line: &Value| {
        let (kind, body) = line.as_object()?.iter().next()?;
        (kind != "asked").then_some(format!("{kind} {}", body.get("call")?))
    };
    // Call 1 is a command's, call 3 has its request, and the reply to call 2 waits in its file.
    assert_eq!(
        Vec::from_iter(migrated(JOURNALS[2]).iter().filter_map(told)).join(", "),
        "sent 0, replied 0, refused 0, replied 1, refused 1, sent 3, replied 3, refused 3, sent 2"
    );
}
