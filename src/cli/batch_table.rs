//! What a batch prints when it ends.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::console::Console;
use crate::advice::words;
use crate::batch::{Batch, Member};
use crate::engine::Reporter;
use crate::report::model_ledger::PATCHED;
use crate::report::{ModelLedger, page};
use crate::support::plain::one_line;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Table,
    Json,
    Csv,
}

pub(super) fn print(
    format: Format,
    console: &Console,
    batch: &Batch,
    members: &[Member],
    ledger: Option<&ModelLedger>,
    job: Option<&str>,
) -> Result<()> {
    let spent = batch.budget.total();
    for member in members {
        let own = console.labelled(&member.workload);
        member.warnings.iter().for_each(|warning| own.warn(warning));
    }
    for prompt in members.iter().flat_map(|member| &member.pending_prompts) {
        console.progress(&format!("Answer {prompt}, and then run this command again"));
    }
    ledger.iter().flat_map(|ledger| &ledger.warnings).for_each(|warning| console.warn(warning));
    batch.budget.limit().iter().for_each(|limit| console.progress(&format!("The batch ended: {limit}")));
    if spent.tokens != Some(0) {
        console.progress(&format!("In all: {spent}"));
    }
    if format == Format::Json {
        console.json(&json!({"workloads": members, "termination": batch.budget.limit(), "ledger": ledger, "slurm_job": job}));
    } else if format == Format::Csv {
        console.result(csv(members)?.trim_end());
    } else {
        console.table(
            &["Workload", "Status", "Iterations", "Device", "Result"],
            members.iter().map(row).collect(),
        );
        if let Some(ledger) = ledger {
            print_ledger(console, ledger, &batch.home.join(PATCHED));
        }
        console.progress(&format!("For an index of the reports: kopt report {}", batch.home.display()));
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => one_line(text, usize::MAX),
        other => other.to_string(),
    }
}

fn row(member: &Member) -> Vec<String> {
    let speedup = member
        .speedup
        .zip(member.over.as_ref())
        .map(|(speedup, over)| format!("{} over {over}", words::times(speedup)))
        .or(member.percent_of_ceiling.map(|percent| format!("{percent:.0}% of the ceiling")));
    let note =
        member.error.as_ref().map(|error| one_line(error.lines().next().unwrap_or_default(), 80)).or(speedup);
    let device = member.device.clone().unwrap_or_default();
    vec![
        member.workload.clone(),
        cell(&json!(member.status)),
        member.iterations.to_string(),
        device,
        note.unwrap_or_default(),
    ]
}

/// Puts `'` where a spreadsheet would see a formula begin, whether it splits cells at commas or at semicolons.
fn as_text(cell: &str) -> String {
    let part = |part: &str| {
        let is_formula =
            part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    cell.split_inclusive(';').map(part).collect()
}

/// With the JSON's fields, less its lists.
fn csv(members: &[Member]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (number, member) in members.iter().enumerate() {
        let json = json!(member);
        let fields = || json.as_object().into_iter().flatten().filter(|(_, value)| !value.is_array());
        if number == 0 {
            writer.write_record(fields().map(|(name, _)| name))?;
        }
        writer.write_record(
            fields().map(|(_, value)| if value.is_string() { as_text(&cell(value)) } else { cell(value) }),
        )?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn print_ledger(console: &Console, ledger: &ModelLedger, folder: &Path) {
    let rows = ledger.kernels.iter().map(|entry| {
        let [before, after] =
            [entry.before_ms, entry.after_ms].map(|ms| ms.map(words::time).unwrap_or_default());
        let (share, lead) = (format!("{:.1}%", 100.0 * entry.share), entry.lead.map(words::times));
        vec![entry.workload.clone(), share, lead.unwrap_or_default(), before, after, entry.verdict.clone()]
    });
    console.result("");
    console.table(&["Kernel", "Share", "Alone", "Before", "After", "Patch"], rows.collect());
    let (rival, eager) = (ledger.rival(), words::time(ledger.eager_ms));
    console.result(&format!(
        "\nMeasured on {}: {} for the job",
        ledger.device,
        words::time(ledger.patched_ms)
    ));
    if let Some(ms) = ledger.compiled_ms {
        console.result(&match ledger.over_compiled {
            None if ms == ledger.patched_ms => format!("  No kernel was kept, so this is {rival}"),
            lead => {
                let lead = lead.map_or_else(|| words::times(ms / ledger.patched_ms), words::ratio);
                format!("  {lead} over {rival}, at {}", words::time(ms))
            }
        });
    }
    console.result(&format!(
        "  {} over eager PyTorch, at {eager}",
        words::times(ledger.eager_ms / ledger.patched_ms)
    ));
    for found in &ledger.accuracy {
        let rms = found.measures.iter().filter(|each| each.measure == "rms");
        rms.for_each(|each| {
            console.result(&format!(
                "The {} nearest to its limits is off by {:.1e} of its scale, and torch.compile's by {:.1e}",
                found.kind, each.patched, each.compiled
            ))
        });
    }
    if ledger.over_compiled.is_some() {
        let [line, command] = ledger.usage();
        let path = Path::new(".").join(folder).display().to_string();
        console.result(&format!("\nThe patch: pip install {}", shlex::try_quote(&path).unwrap_or_default()));
        console.result(&format!("  In your program: {line}\n  Or around it:    {command}"));
    }
    let (name, file) =
        if ledger.package.is_empty() { ("The patched model", "patched.py") } else { ("Report", page::NAME) };
    console.result(&format!("{name}: {}", folder.join(file).display()));
}
