//! `kopt verify`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kopt_harness::lang::LANGUAGES;
use serde_json::{Value, json};

use super::flags::{BenchFlags, finite};
use super::{Context, Exit, eval};
use crate::advice::words;
use crate::engine::{Engine, Reporter, RunOptions, RunRequest, Subject};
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
    let Some(best) = names.iter().map(|name| args.run.join(name)).find(|path| path.is_file()) else {
        return Err(bad_input(anyhow!(
            "{} has no {}\nhelp: give a run that found a correct kernel, such as results/run-001",
            args.run.display(),
            names.join(" or ")
        )));
    };
    let summary = read_summary(&args.run).map_err(bad_input)?;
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
    let dir = args.run.display();
    kernel.evaluation.warnings.extend(match engine.mark_refuted(&args.run, &kernel.evaluation) {
        Ok(is_marked) => is_marked.then(|| {
            format!("the run's reports and exports now say that its winner fails; `kopt resume {dir}` finds the next best")
        }),
        Err(error) => Some(format!("the failure could not be marked in {dir}: {error:#}")),
    });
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

/// Null if the run has none.
fn read_summary(run: &Path) -> Result<Value> {
    let file = run.join("summary.json");
    if file.exists() { parse_json(&read_text(&file, 64 << 20)?, &file) } else { Ok(Value::Null) }
}
