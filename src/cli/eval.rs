//! `kopt eval`

use std::path::{Path, PathBuf};

use anyhow::Result;
use kopt_harness::check::Implementation;
use kopt_harness::evaluate::Evaluation;
use kopt_harness::measure::TorchTimes;
use kopt_harness::spec::{Check, Status, Verdict};
use kopt_harness::worker::DeviceChoice;
use serde_json::json;

use super::console::Console;
use super::flags::BenchFlags;
use super::{Context, Exit, Failure, bad_input, session, stored};
use crate::advice::{Diagnosis, words};
use crate::pool::WorkerLease;
use crate::settings::Settings;
use crate::workload::{self, Sources};

/// For people alone: a model gets the same reason, but cannot change a frozen workload.
const NARROW_THE_INPUTS: &str = "help: if real inputs never hold such values, say so in the workload: give the \
                                 tensor `\"probe\": false`, or the scalar an entry in `ranges`";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The kernel file, with its `// kopt:` launch plan
    kernel: PathBuf,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    bench: BenchFlags,
}

/// One kernel after every check, with the worker that it is still loaded in.
pub(super) struct Trial {
    pub lab: WorkerLease,
    vendor: Option<Implementation>,
    /// Absent where it has neither a time nor a cost.
    pub reference: Option<Implementation>,
    torch: Option<TorchTimes>,
    pub source: String,
    pub evaluation: Evaluation,
    diagnosis: Option<Diagnosis>,
}

impl Trial {
    /// `trusted` says that the user vouches for the code, so that it may run unconfined.
    pub(super) fn hold(
        sources: &Sources,
        kernel: &Path,
        flags: &BenchFlags,
        trusted: bool,
        context: &Context,
    ) -> Result<Self, Failure> {
        let mut loaded = workload::load(sources, flags.python.as_deref()).map_err(bad_input)?;
        let signature = loaded.brief.complete().map_err(bad_input)?.0.signature;
        let source = loaded.read_kernel(kernel, &signature).map_err(bad_input)?;
        let (problem, reference) = loaded.brief.complete().map_err(bad_input)?;
        let named = loaded
            .brief
            .vendor
            .clone()
            .or(loaded.brief.one_file.then(|| Implementation::reference(reference)));
        let mut settings = Settings { provider: None, ..loaded.settings.with(flags).map_err(bad_input)? };
        if loaded.is_foreign {
            stored::check_workload(&mut settings, loaded.brief.has_script(), &Default::default(), flags)
                .map_err(bad_input)?;
        }
        let mut lab = session::lab(&settings, flags, context);
        lab.allow_unconfined = trusted;
        if loaded.brief.builtin.is_some() {
            lab.fallback = DeviceChoice::GpuOrCpu;
        }
        lab.machine().map_err(bad_input)?;
        loaded.notices.iter().for_each(|notice| context.console.note(notice));
        let mut warnings = lab.open(&problem, reference, &loaded.blobs)?;
        let worker = lab.worker()?;
        let baselines = worker.measure_baselines(named.as_ref())?;
        warnings.extend(baselines.iter().flat_map(|found| found.warnings.clone()));
        let vendor = baselines.as_ref().and_then(|found| found.vendor(named.as_ref()));
        let torch = baselines.as_ref().and_then(|found| found.torch.clone());
        worker.use_baselines(baselines);
        let mut evaluation = worker.check(&source)?;
        worker.probe(&source, &mut evaluation)?;
        lab.profile(&source, &mut evaluation, &loaded.blobs)?;
        evaluation.warnings.extend(warnings);
        let diagnosis = Diagnosis::of(
            &evaluation,
            None,
            &problem.signature,
            lab.settings.precision,
            &lab.machine()?.device,
        );
        Ok(Self {
            lab,
            vendor,
            reference: Some(Implementation::reference(reference))
                .filter(|entrant| torch.is_some() || !entrant.is_torch()),
            torch,
            source,
            evaluation,
            diagnosis,
        })
    }

    pub(super) fn json(&mut self) -> Result<serde_json::Value> {
        let (mut value, machine) = (serde_json::to_value(&self.evaluation)?, self.lab.machine()?);
        (value["device"], value["compiler"]) = (json!(machine.device.name), json!(machine.compiler));
        (value["diagnosis"], value["torch"]) = (json!(self.diagnosis), json!(self.torch));
        Ok(value)
    }

    pub(super) fn print(&mut self, console: &Console) -> Result<()> {
        let (device, evaluation) = (self.lab.machine()?.device.name, &self.evaluation);
        if !evaluation.compiler_log.is_empty() {
            console.progress(&evaluation.compiler_log);
        }
        let status = |status| match status {
            Status::Passed => "passed",
            Status::Failed => "FAILED",
            Status::Skipped => "not run",
        };
        let checks = evaluation
            .checks
            .iter()
            .map(|record| vec![record.check.to_string(), status(record.status).into(), record.note.clone()]);
        console.table(&["Check", "Result", ""], checks.collect());
        for dropped in &evaluation.dropped_probes {
            console.result(&format!("Dropped {}: {}", dropped.probe, dropped.reason));
        }
        let Some(score) = evaluation.score() else {
            console.result(&format!(
                "\n{} on {device} (seed {}): {}",
                evaluation.verdict,
                evaluation.seed,
                evaluation.reason.as_deref().unwrap_or_default()
            ));
            if evaluation.failed_check() == Some(Check::ValueProbes) {
                console.result(NARROW_THE_INPUTS);
            }
            return Ok(());
        };
        let rows = evaluation.cases.iter().map(|case| {
            let launches = case.timed_launches.map(|count| {
                let versus = case.speedup_vs_vendor.map(|ratio| {
                    format!(", {} {}", words::times(ratio), words::entrant_name(self.vendor.as_ref()))
                });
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
        console.table(
            &["Case", "Sizes", if evaluation.emulated { "Emulated" } else { "Time" }, ""],
            rows.collect(),
        );
        self.torch.iter().for_each(|torch| console.result(&format!("\n{}", words::torch(torch))));
        if let Some(diagnosis) = self.diagnosis.as_ref().filter(|diagnosis| !diagnosis.findings.is_empty()) {
            console.result(&format!("\nFindings in case {}:", diagnosis.case_index));
            diagnosis
                .findings
                .iter()
                .for_each(|finding| console.result(&format!("- {}", finding.sentence())));
        }
        console.result(&format!(
            "\ncorrect on {device}: {}, as the geometric mean of the performance cases",
            words::score(score, evaluation.emulated)
        ));
        Ok(())
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    let mut trial = Trial::hold(&args.sources, &args.kernel, &args.bench, true, context)?;
    trial.evaluation.warnings.iter().for_each(|warning| context.console.warn(warning));
    if args.json {
        context.console.json(&trial.json()?);
    } else {
        trial.print(&context.console)?;
    }
    Ok(if trial.evaluation.verdict == Verdict::Correct { Exit::Done } else { Exit::Failed })
}
