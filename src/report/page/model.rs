//! The page of a patched model: what it gained, where its time went before and after, and how right it is.

use anyhow::Result;
use serde_json::{Value, json};

use super::html;
use crate::advice::words;
use crate::report::ModelLedger;
use crate::report::model_ledger::{Accuracy, Entry, Usage};
use crate::support::plain::one_line;

/// Those of the style sheet, less the grey of everything else.
const COLOURS: usize = 5;

pub(crate) fn render(ledger: &ModelLedger) -> Result<String> {
    let compiled_ms = ledger.compiled_ms.unwrap_or(ledger.eager_ms);
    let kept = Vec::from_iter(ledger.kernels.iter().filter(|entry| entry.is_kept()));
    let longest = compiled_ms.max(ledger.patched_ms);
    let bar = |name: &str, ms: f64, usage: &Usage, of: fn(&Entry) -> Option<f64>| {
        let pieces = pieces(&kept, of, usage.busy_ms, ms, longest);
        json!({"name": name, "time": words::time(ms), "pieces": pieces})
    };
    let mut bars = vec![bar(&ledger.rival(), compiled_ms, &ledger.before, |entry| entry.before_ms)];
    if !kept.is_empty() {
        bars.push(bar("Patched", ledger.patched_ms, &ledger.after, |entry| {
            entry.after_ms.or(entry.before_ms)
        }));
    }
    let values = json!({
        "package": ledger.package,
        "device": ledger.device,
        "torch": ledger.torch,
        "rival": ledger.rival(),
        "gain": ledger.over_compiled.map(|lead| json!({"factor": words::times(lead.speedup), "sure": words::ratio(lead)})),
        "eager": words::time(ledger.eager_ms),
        "compiled": ledger.compiled_ms.map(words::time),
        "patched": words::time(ledger.patched_ms),
        "over_eager": words::times(ledger.eager_ms / ledger.patched_ms),
        "trains": ledger.trains,
        "usage": (!ledger.package.is_empty()).then(|| ledger.usage()),
        "bars": bars,
        "legend": Vec::from_iter(kept.iter().map(|entry| &entry.workload)),
        "colours": COLOURS,
        "has_card": ledger.before.busy_ms.is_some(),
        "parts": Vec::from_iter(ledger.kernels.iter().map(part)),
        "sides": [side("Before", &ledger.before), side("After", &ledger.after)],
        "against": ledger.against,
        "accuracy": Vec::from_iter(ledger.accuracy.iter().map(accuracy)),
        "warnings": ledger.warnings,
    });
    html::render("model.html", &values)
}

/// The kept parts, the rest of the card's work, and the time that it waits. Together they are `total_ms` wide.
fn pieces(
    kept: &[&Entry],
    of: fn(&Entry) -> Option<f64>,
    busy_ms: Option<f64>,
    total_ms: f64,
    longest: f64,
) -> Value {
    let part = |(at, entry): (usize, &&Entry)| {
        (format!("s{}", at % COLOURS), entry.workload.clone(), of(entry).unwrap_or(0.0))
    };
    let mut pieces = Vec::from_iter(kept.iter().enumerate().map(part));
    let (in_parts, busy_ms) = (pieces.iter().map(|piece| piece.2).sum::<f64>(), busy_ms.unwrap_or(total_ms));
    pieces.push(("s5".into(), "The compiler's other code".into(), (busy_ms - in_parts).max(0.0)));
    pieces.push(("idle".into(), "Waiting for the host".into(), (total_ms - busy_ms).max(0.0)));
    // The profiler's run was another than those that were timed, and may have been a little slower.
    let scale = 100.0 * total_ms / longest / pieces.iter().map(|piece| piece.2).sum::<f64>();
    let shown = |(class, name, ms): (String, String, f64)| json!({"class": class, "name": name, "time": words::time(ms), "width": format!("{:.2}", ms * scale)});
    pieces.into_iter().filter(|piece| piece.2 > 0.0).map(shown).collect()
}

fn part(entry: &Entry) -> Value {
    let is_folder = entry.workload.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    json!({
        "workload": entry.workload,
        "link": (is_folder && entry.speedup.is_some()).then(|| format!("../{}/run-001/{}", entry.workload, super::NAME)),
        "modules": one_line(&entry.modules.join(", "), 120),
        "share": format!("{:.1}%", 100.0 * entry.share),
        "before": entry.before_ms.map(words::time),
        "after": entry.after_ms.map(words::time),
        "lead": entry.lead.map(words::times),
        "verdict": entry.verdict,
        "is_kept": entry.is_kept(),
    })
}

fn side(name: &str, usage: &Usage) -> Value {
    let kernels = usage
        .kernels
        .iter()
        .map(|each| json!({"name": one_line(&each.name, 90), "time": words::time(each.ms)}));
    json!({
        "name": name,
        "busy": usage.busy_ms.map(words::time),
        "memory": usage.peak_bytes.map(|bytes| format!("{} MiB", words::rounded(bytes as f64 / f64::from(1 << 20)))),
        "kernels": Vec::from_iter(kernels),
    })
}

fn accuracy(found: &Accuracy) -> Value {
    let rows = found.measures.iter().map(|each| {
        json!({"measure": each.measure, "errors": ([each.compiled, each.patched, each.allowed].map(|error| format!("{error:.1e}")))})
    });
    json!({"kind": found.kind, "tensor": found.tensor, "tensors": found.tensors, "rows": Vec::from_iter(rows)})
}
