//! All that kopt knows of older journals: each format's JSON is turned into the next one's as it is read.
//!
//! A journal is never rewritten, and a resumed one gets lines in the current format. So a migration must leave
//! a line alone that is current already.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub(super) const FORMAT: u64 = 2;

/// A line's number in the file, and its JSON.
pub(super) type Line = (usize, Value);

/// The lines of the run in `folder`, in the current format.
pub(super) fn migrate(mut lines: Vec<Line>, folder: &Path) -> Result<Vec<Line>> {
    let format = lines.first().and_then(|(_, first)| first["started"]["format"].as_u64()).unwrap_or(FORMAT);
    ensure!(
        format <= FORMAT,
        "it has format {format}, and this kopt reads up to {FORMAT}\nhelp: upgrade kopt"
    );
    if format < 2 {
        add_fields(&mut lines);
        lines = add_requests(lines, spooled_calls(folder));
    }
    Ok(lines)
}

/// Format 1 gained fields over time. Those that a line lacks get the values that their absence meant.
fn add_fields(lines: &mut [Line]) {
    let settings = json!({
        "parallel": 1, "max_minutes": null, "max_tokens": null, "max_cost": null, "price": null,
        "target_speedup": null, "ceiling_percent": 97.0, "hint": null, "no_memory": false,
        "tune_seconds": 10.0, "max_registers": null, "max_shared_bytes": null, "share": null,
        "max_output_tokens": null, "python": null,
    });
    let proposal = json!({"proposer": 0, "move": null, "untuned": false});
    let no_time = json!({"total": 0.0, "compile": 0.0, "sanitizer": 0.0});
    let added = [
        ("started/settings", settings.clone()),
        ("started/brief", json!({"vendor": null, "one_file": false, "inherited": []})),
        ("started/brief/inherited/*", proposal.clone()),
        ("settings", settings),
        ("device", json!({"gpus": 0})),
        ("asked/topic/kernel", json!({"proposer": 0, "bottleneck": null, "suggested": null})),
        ("replied/usage", json!({"cache_write_tokens": null})),
        ("frozen", json!({"vendor": null})),
        ("gauged", json!({"torch": null})),
        ("proposed", proposal),
        ("evaluated/result", json!({"tuned": null, "findings": null, "sweep": null, "profile": null})),
        ("evaluated/result/evaluation", json!({"check_seconds": no_time, "probe_seconds": no_time})),
        (
            "evaluated/result/evaluation/cases/*",
            json!({"waste": null, "counters": null, "roofline": null, "speedup_vs_vendor": null}),
        ),
        ("evaluated/result/evaluation/cases/*/resources/*", json!({"code": null})),
        ("concluded", json!({"vendor": null})),
    ];
    for (path, fields) in &added {
        let path = Vec::from_iter(path.split('/'));
        lines.iter_mut().for_each(|(_, line)| add_missing(line, &path, fields));
    }
}

/// A `*` in the path stands for every item of a list or a map.
fn add_missing(json: &mut Value, path: &[&str], fields: &Value) {
    match (json, path) {
        (Value::Object(own), []) => {
            for (name, value) in fields.as_object().into_iter().flatten() {
                own.entry(name).or_insert_with(|| value.clone());
            }
        }
        (Value::Array(items), ["*", rest @ ..]) => {
            items.iter_mut().for_each(|item| add_missing(item, rest, fields));
        }
        (Value::Object(own), [step, rest @ ..]) => {
            let chosen = own.iter_mut().filter(|(name, _)| name == step || *step == "*");
            chosen.for_each(|(_, item)| add_missing(item, rest, fields));
        }
        _ => {}
    }
}

/// Format 1 has no `sent`. Each reply from an API had a request, whose terms are not known. So had each reply
/// that still waits in a file, for the calls in `spooled`.
fn add_requests(lines: Vec<Line>, mut spooled: BTreeSet<u64>) -> Vec<Line> {
    let sent = |number: usize, call: u64| (number, json!({"sent": {"call": call, "terms": null}}));
    let (mut migrated, mut open, mut has_api) = (Vec::new(), BTreeSet::new(), false);
    let mut api_calls = Vec::new();
    for (number, line) in lines {
        if let Some(settings) = line.get("settings").or(line["started"].get("settings")) {
            has_api = matches!(settings["provider"].as_str(), Some("openai" | "anthropic" | "chat"));
        } else if let Some(call) = line["asked"]["call"].as_u64() {
            api_calls.extend(has_api.then_some((number, call)));
        } else if let Some(call) = line["sent"]["call"].as_u64() {
            open.insert(call);
            spooled.remove(&call);
        } else if let Some(call) = line["unanswered"]["call"].as_u64() {
            open.remove(&call);
        } else if let Some(call) = line["replied"]["call"].as_u64() {
            spooled.remove(&call);
            if !open.remove(&call) && has_api {
                migrated.push(sent(number, call));
            }
        }
        migrated.push((number, line));
    }
    api_calls.retain(|(_, call)| spooled.contains(call));
    migrated.extend(api_calls.into_iter().map(|(number, call)| sent(number, call)));
    migrated
}

/// A reply to call 4 waits in a file such as `arrived-005-iteration-2.json`.
fn spooled_calls(folder: &Path) -> BTreeSet<u64> {
    let call =
        |name: &str| name.strip_prefix("arrived-")?.split('-').next()?.parse::<u64>().ok()?.checked_sub(1);
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| call(file.file_name().to_str()?)).collect()
}
