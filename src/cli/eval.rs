//! `kopt eval`

use std::path::PathBuf;

use kopt_harness::spec::Check;
use kopt_harness::spec::Verdict;
use serde_json::{Value, json};

use super::console::Console;
use super::flags::BenchFlags;
use super::{Context, Exit};
use crate::advice::words;
use crate::engine::{Engine, OneKernel, Reporter, RunOptions, RunRequest, Subject};
use crate::support::Failure;
use crate::workload::Sources;

/// For people alone: a model gets the same reason, but cannot change a frozen workload.
fn help_for(failed: Option<Check>) -> Option<&'static str> {
    Some(match failed? {
        Check::ValueProbes => {
            "help: if real inputs never hold such values, say so in the workload: give the tensor `\"probe\": false`, \
             or the scalar an entry in `ranges`"
        }
        Check::RealValues => {
            "help: if real inputs never hold such values, add the kind in brackets to the tensor's `skip_probes` list"
        }
        Check::Precision => "help: if less precision will do, pass --precision, or give the output an `rtol`",
        _ => return None,
    })
}

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The kernel file, in CUDA or Triton, with its `kopt:` launch plan
    kernel: PathBuf,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    bench: BenchFlags,
}

pub(super) async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    // The user vouches for a file that they name.
    let options = RunOptions { allow_unconfined: true, ..args.bench.options() };
    let request = RunRequest {
        subject: Subject::Kernel(args.sources, args.kernel),
        given: args.bench.overrides(&())?,
        options,
    };
    let kernel = Engine::open(request, &context.for_engine()).await?.evaluate_kernel().await?;
    kernel.evaluation.warnings.iter().for_each(|warning| context.console.warn(warning));
    if args.json {
        context.console.json(&json_of(&kernel));
    } else {
        print(&kernel, &context.console);
    }
    Ok(if kernel.evaluation.verdict == Verdict::Correct { Exit::Done } else { Exit::Failed })
}

pub(super) fn json_of(OneKernel { evaluation, diagnosis, machine, torch, lead, .. }: &OneKernel) -> Value {
    let mut value = json!(evaluation);
    value["device"] = json!(machine.device.name);
    value["compiler"] = json!(evaluation.compiler.as_ref().unwrap_or(&machine.compiler));
    (value["diagnosis"], value["torch"]) = (json!(diagnosis), json!(torch));
    value["speedup_vs_vendor"] = json!(lead.map(|lead| lead.speedup));
    value["speedup_vs_vendor_interval"] = json!(lead.and_then(|lead| lead.interval));
    value
}

pub(super) fn print(
    OneKernel { evaluation, diagnosis, machine, torch, vendor_name, lead }: &OneKernel,
    console: &Console,
) {
    let device = &machine.device.name;
    if !evaluation.compiler_log.is_empty() {
        console.progress(&evaluation.compiler_log);
    }
    let checks = evaluation
        .checks
        .iter()
        .map(|record| vec![record.check.to_string(), record.status.to_string(), record.note.clone()]);
    console.table(&["Check", "Result", ""], checks.collect());
    let (shown, rest) = evaluation.dropped_probes.split_at(evaluation.dropped_probes.len().min(3));
    for dropped in shown {
        console.result(&format!("Dropped {}: {}", dropped.probe, dropped.reason));
    }
    if !rest.is_empty() {
        console.result(&format!("Dropped {} more, which --json lists", rest.len()));
    }
    let Some(score) = evaluation.score() else {
        console.result(&format!(
            "\n{} on {device} (seed {}): {}",
            evaluation.verdict,
            evaluation.seed,
            evaluation.reason.as_deref().unwrap_or_default()
        ));
        help_for(evaluation.failed_check()).into_iter().for_each(|help| console.result(help));
        return;
    };
    let rows = evaluation.cases.iter().map(|case| {
        let launches = case.timed_launches.map(|count| {
            let versus =
                case.speedup_vs_vendor.map(|ratio| format!(", {} {vendor_name}", words::times(ratio)));
            format!(
                "{}{}; median of {count}",
                words::rates(case).unwrap_or_default(),
                versus.unwrap_or_default()
            )
        });
        let note = launches.or(case.shrunk_to.as_ref().map(|scalars| format!("checked at {scalars}")));
        vec![
            case.case_index.to_string(),
            case.size_summary.clone(),
            words::case_score(case).unwrap_or_default(),
            note.unwrap_or_default(),
        ]
    });
    console.result("");
    console
        .table(&["Case", "Sizes", if evaluation.emulated { "Emulated" } else { "Time" }, ""], rows.collect());
    words::slowdowns(&evaluation.cases).for_each(|line| console.result(&line));
    torch.iter().for_each(|torch| console.result(&format!("\n{}", words::torch(torch))));
    lead.iter().for_each(|lead| console.result(&format!("Over {vendor_name}: {}", words::ratio(*lead))));
    if let Some(diagnosis) = diagnosis.as_ref().filter(|diagnosis| !diagnosis.findings.is_empty()) {
        console.result(&format!("\nFindings in case {}:", diagnosis.case_index));
        diagnosis.findings.iter().for_each(|finding| console.result(&format!("- {}", finding.sentence())));
    }
    console.result(&format!(
        "\ncorrect on {device}: {}, as the geometric mean of the performance cases",
        words::score(score, evaluation.emulated)
    ));
}
