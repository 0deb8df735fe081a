//! `kopt verify`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kopt_harness::lang::LANGUAGES;
use serde_json::{Value, json};

use super::flags::{BenchFlags, finite};
use super::{Context, Exit, eval};
use crate::advice::words;
use crate::engine::{Engine, Recorded, Reporter, RunOptions, RunRequest, Subject};
use crate::support::{Failure, bad_input, parse_json, read_text};
use crate::workload::Sources;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The run's directory
    run: PathBuf,
    /// Fail if the speedup over the reference is under this share of the recorded one
    #[arg(long, value_name = "X", default_value_t = 0.95, value_parser = finite)]
    min_ratio: f64,
    /// Let the run's code run on the emulator where it cannot be confined
    #[arg(long)]
    allow_unconfined: bool,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    bench: BenchFlags,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (console, names) = (&context.console, Vec::from_iter(LANGUAGES.iter().map(|each| each.file("best"))));
    let summary = read_summary(&args.run).map_err(bad_input)?;
    // A file of the user's may have the name that a winner in another language would.
    let named =
        |name: &&String| summary["kernel_source_path"].as_str().is_some_and(|path| path.ends_with(*name));
    let names = names.iter().find(named).map_or(&names[..], std::slice::from_ref);
    let Some(best) = names.iter().map(|name| args.run.join(name)).find(|path| path.is_file()) else {
        return Err(bad_input(anyhow!(
            "{} has no {}\nhelp: give a run that found a correct kernel, such as results/run-001",
            args.run.display(),
            names.join(" or ")
        )));
    };
    let sources = Sources { workload: Some(args.run.clone()), ..Sources::default() };
    let options = RunOptions { allow_unconfined: args.allow_unconfined, ..args.bench.options() };
    let request =
        RunRequest { subject: Subject::Kernel(sources, best), given: args.bench.overrides(&())?, options };
    let mut engine = Engine::open(request, &context.for_engine()).await?;
    let mut kernel = engine.evaluate_kernel().await?;
    let measured = engine.lead_over_reference(&mut kernel.evaluation).await?;

    // A ratio of memory costs and a ratio of times say nothing of each other.
    let costs = summary["memory_cost"]["reference"].as_f64().zip(summary["memory_cost"]["best"].as_f64());
    let recorded = if kernel.evaluation.emulated {
        costs.map(|(reference, best)| reference / best)
    } else {
        summary["speedup_vs_reference"].as_f64()
    };
    let ratio = measured.zip(recorded).map(|(measured, recorded)| measured.speedup / recorded);
    let is_correct = kernel.evaluation.score().is_some();
    let passed = is_correct && ratio.is_none_or(|ratio| ratio >= args.min_ratio);
    if is_correct && ratio.is_none() {
        kernel.evaluation.warnings.push(
            "the run has no recorded speedup on this kind of device, so only correctness is verified".into(),
        );
    }
    let recorded_in_run = engine.record_in(&args.run, &kernel);
    if matches!(recorded_in_run, Ok(Recorded::Pass)) {
        console.note(
            "the run now records the checks that its winner lacked; export it again for a README that does",
        );
    }
    kernel.evaluation.warnings.extend(warnings_of(&args.run, recorded_in_run));
    kernel.evaluation.warnings.iter().for_each(|warning| console.warn(warning));

    if args.json {
        let mut value = eval::json_of(&kernel);
        let timed = measured.filter(|_| !kernel.evaluation.emulated);
        let fields = json!({
            "passed": passed,
            "ratio": ratio,
            "min_ratio": args.min_ratio,
            "speedup_vs_reference": timed.map(|lead| lead.speedup),
            "speedup_vs_reference_interval": timed.and_then(|lead| lead.interval),
            "recorded_speedup_vs_reference": summary["speedup_vs_reference"],
        });
        fields.as_object().into_iter().flatten().for_each(|(name, field)| value[name] = field.clone());
        console.json(&value);
    } else {
        eval::print(&kernel, console);
        measured
            .into_iter()
            .for_each(|lead| console.result(&format!("Over the reference: {}", words::ratio(lead))));
        if let Some((ratio, recorded)) = ratio.zip(recorded) {
            console.result(&format!(
                "That is {ratio:.3} of the recorded {}, and the least allowed is {}",
                words::times(recorded),
                args.min_ratio
            ));
        }
        console.result(if passed { "Verified" } else { "Regression" });
    }
    Ok(if passed { Exit::Done } else { Exit::Failed })
}

fn warnings_of(run: &Path, recorded: Result<Recorded>) -> Vec<String> {
    let dir = run.display();
    match recorded {
        Ok(Recorded::Nothing | Recorded::Pass) => Vec::new(),
        Ok(Recorded::Failure) => vec![
            format!(
                "the run's reports now say that its winner fails, and `kopt export` refuses it\n\
                 help: `kopt resume {dir}` falls back on the next best"
            ),
            stale_exports(run),
        ],
        Ok(Recorded::StillUnchecked) => vec![format!(
            "this pass is not recorded, since the run's winner was judged on another kind of device, or with another \
             compiler or workload\nhelp: `kopt resume {dir}` runs and records the checks that it lacks"
        )],
        Ok(Recorded::StillFailed) => vec![format!(
            "the winner failed an earlier `kopt verify`, and stays marked\nhelp: `kopt resume {dir}` falls back on the next best"
        )],
        Err(error) => vec![format!("the result could not be recorded in {dir}: {error:#}")],
    }
}

fn stale_exports(run: &Path) -> String {
    let entries = run.join("export").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut folders =
        Vec::from_iter(entries.filter(|path| path.is_dir()).map(|path| path.display().to_string()));
    folders.sort();
    let named = if folders.is_empty() { String::new() } else { format!("{}, and ", folders.join(", ")) };
    format!(
        "an export that was made earlier does not say that this kernel fails\nhelp: replace {named}any that you keep elsewhere"
    )
}

/// Null if the run has none.
fn read_summary(run: &Path) -> Result<Value> {
    let file = run.join("summary.json");
    if file.exists() { parse_json(&read_text(&file, 64 << 20)?, &file) } else { Ok(Value::Null) }
}
