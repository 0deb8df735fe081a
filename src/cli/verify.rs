//! `kopt verify`

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kopt_harness::check::Implementation;
use kopt_harness::measure::Ratio;
use serde_json::{Value, json};

use super::eval::Trial;
use super::flags::{BenchFlags, finite};
use super::{Context, Exit, Failure, bad_input};
use crate::advice::words;
use crate::support::{parse_json, read_text};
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

pub(super) fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let (best, console) = (args.run.join("best.cu"), &context.console);
    if !best.is_file() {
        return Err(bad_input(anyhow!(
            "{} has no best.cu\nhelp: give a run that found a correct kernel, such as results/run-001",
            args.run.display()
        )));
    }
    let summary = read_summary(&args.run).map_err(bad_input)?;
    let sources = Sources { workload: Some(args.run), ..Sources::default() };
    let mut trial = Trial::hold(&sources, &best, &args.bench, args.allow_unconfined, context)?;
    let measured = measure(&mut trial)?;

    // A ratio of memory costs and a ratio of times say nothing of each other.
    let costs = summary["memory_cost"]["reference"].as_f64().zip(summary["memory_cost"]["best"].as_f64());
    let recorded = if trial.evaluation.emulated {
        costs.map(|(reference, best)| reference / best)
    } else {
        summary["speedup_vs_reference"].as_f64()
    };
    let ratio = measured.zip(recorded).map(|(measured, recorded)| measured.speedup / recorded);
    let is_correct = trial.evaluation.score().is_some();
    let passed = is_correct && ratio.is_none_or(|ratio| ratio >= args.min_ratio);
    if is_correct && ratio.is_none() {
        trial.evaluation.warnings.push(
            "the run has no recorded speedup on this kind of device, so only correctness is verified".into(),
        );
    }
    trial.evaluation.warnings.iter().for_each(|warning| console.warn(warning));

    if args.json {
        let mut value = trial.json()?;
        let timed = measured.filter(|_| !trial.evaluation.emulated);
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
        trial.print(console)?;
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

/// The kernel's lead over the reference, if it is correct.
fn measure(trial: &mut Trial) -> Result<Option<Ratio>> {
    let Some(reference) = trial.reference.clone().filter(|_| trial.evaluation.score().is_some()) else {
        return Ok(None);
    };
    Ok(
        match trial.lab.worker()?.compare(vec![Implementation::Candidate(trial.source.clone()), reference])? {
            Ok((comparison, warnings)) => {
                trial.evaluation.warnings.extend(warnings);
                comparison.0.get(1).map(|reference| reference.lead)
            }
            Err(failure) => {
                trial.evaluation.fail(failure);
                None
            }
        },
    )
}
