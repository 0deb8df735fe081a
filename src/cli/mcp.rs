//! `kopt mcp`: carries out a coding agent's calls on an ordinary run.

use std::path::PathBuf;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::flags::{BenchFlags, SearchFlags, TuneFlags};
use super::{Context, Exit, Failure, optimize, resume, session};
use crate::advice::{guide, words};
use crate::engine::search::briefing;
use crate::journal::{Candidate, Event, Proposal, Run};
use crate::mcp::{self, Call, Kernel, Profile};
use crate::pool::WorkerLease;
use crate::prompts::reply::headline;
use crate::report::{Status, Summary};
use crate::settings::{ProviderKind, Settings};
use crate::support::clean_json;
use crate::support::plain::one_line;
use crate::workload::{self, Sources};

const CANCEL_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Where run directories go [default: results]
    #[arg(long, value_name = "DIR")]
    results_dir: Option<PathBuf>,
    /// Let the agent's code run on the emulator where it cannot be confined
    #[arg(long)]
    allow_unconfined: bool,
    #[command(flatten)]
    tune: TuneFlags,
    #[command(flatten)]
    bench: BenchFlags,
}

struct Open {
    run: Run,
    lab: WorkerLease,
    /// As of the last evaluation.
    summary: Summary,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let (requests, mut open) = (mcp::listen()?, None);
    while context.cancel.check().is_ok() {
        let (call, sender) = match requests.recv_timeout(CANCEL_POLL) {
            Ok(request) => request,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(Exit::Done),
        };
        let clean = |text: &str| context.console.clean(text);
        let result = serve(call, &mut open, args, context).and_then(|value| {
            let mut cleaned = clean_json(&value, &clean)?;
            if let Some(source) = value.pointer("/best/source") {
                cleaned["best"]["source"] = source.clone();
            }
            Ok(cleaned)
        });
        let _ = sender.send(result.map_err(|error| context.console.clean_message(&format!("{error:#}"))));
    }
    Ok(Exit::Interrupted)
}

fn serve(call: Call, open: &mut Option<Open>, args: &Args, context: &Context) -> Result<Value> {
    match (call, open.as_mut()) {
        (Call::Guide(asked), _) => Ok(json!({
            "sections": guide::names(),
            "text": asked.section.as_deref().map(guide::section).transpose()?,
        })),
        (Call::Open(asked), _) => {
            workload::load(
                &Sources { workload: Some(asked.workload.clone().into()), ..Sources::default() },
                args.bench.python.as_deref(),
            )?;
            // The old run lets go of its directory and its card first.
            *open = None;
            let open = open.insert(Open::new(asked.workload.into(), args, context)?);
            Ok(
                json!({"run_dir": open.summary.run_dir, "briefing": briefing(&open.run)?, "best": open.best()?}),
            )
        }
        (_, None) => bail!("no workload is open\nhelp: call open_workload first"),
        (Call::Evaluate(kernel), Some(open)) => open.evaluate(kernel, false, context),
        (Call::Tune(kernel), Some(open)) => open.evaluate(kernel, true, context),
        (Call::Profile(asked), Some(open)) => open.profile(&asked),
        (Call::Best, Some(open)) => Ok(json!({"best": open.best()?, "summary": open.summary})),
    }
}

impl Open {
    fn new(workload: PathBuf, args: &Args, context: &Context) -> Result<Self> {
        let mut search = SearchFlags::default();
        (search.provider, search.tune) = (Some(ProviderKind::None), args.tune.clone());
        (search.allow_unconfined, search.for_agent) = (args.allow_unconfined, true);
        let (bench, results_dir) = (args.bench.clone(), args.results_dir.clone());
        let opened = if Run::exists(&workload) {
            resume::open(&resume::Args { run: workload, json: false, search, bench }, context)
        } else {
            let sources = Sources { workload: Some(workload), ..Sources::default() };
            optimize::start(
                &mut optimize::Args { sources, search, bench, results_dir, ..Default::default() },
                context,
            )
        };
        let (mut run, mut lab) = opened.map_err(|failure| failure.error)?;
        let summary = advance(&mut run, &mut lab, context)?;
        Ok(Self { run, lab, summary })
    }

    fn evaluate(
        &mut self,
        Kernel { source, change }: Kernel,
        tune: bool,
        context: &Context,
    ) -> Result<Value> {
        let state = self.run.state();
        let (iteration, parent) =
            (state.latest_iteration() + 1, state.best().map(|best| best.proposal.candidate));
        if iteration > state.settings.max_iterations {
            self.run
                .record(&Event::Settings(Settings { max_iterations: iteration, ..state.settings.clone() }))?;
        }
        let change = change.map_or_else(|| headline(&source), |change| one_line(&change, 100));
        let proposal = Proposal { iteration, parent, change, untuned: !tune, ..self.run.proposal(&source)? };
        let number = proposal.candidate;
        self.run.record(&Event::Proposed(proposal))?;
        self.summary = advance(&mut self.run, &mut self.lab, context)?;
        Ok(self.describe(&self.run.state().candidates[number]))
    }

    fn describe(&self, candidate: &Candidate) -> Value {
        let (state, result) = (self.run.state(), candidate.result.as_ref());
        let cases = candidate.evaluation().into_iter().flat_map(|evaluation| &evaluation.cases);
        let case = |case: &kopt_harness::evaluate::CaseResult| json!({"sizes": case.size_summary, "latency_ms": case.latency_ms, "roofline": case.roofline});
        json!({
            "candidate": candidate.proposal.candidate,
            "verdict": candidate.verdict(),
            "outcome": words::outcome(state, candidate),
            "is_best": state.is_best(candidate),
            "emulated": state.emulated(),
            "geometric_mean_ms": state.score(candidate).filter(|_| !state.emulated()),
            "cases": cases.map(case).collect::<Vec<_>>(),
            "diagnosis": state.diagnosis(candidate, None),
            "tuning": result.and_then(|result| result.findings.as_ref()).map(words::sweep),
            "warnings": candidate.evaluation().map(|evaluation| &evaluation.warnings),
        })
    }

    fn best(&self) -> Result<Value> {
        let Some(best) = self.run.state().best() else { return Ok(Value::Null) };
        let mut value = self.describe(best);
        value["source"] = kopt_harness::lang::cuda::fold_header(&self.run.source(best)?).into();
        Ok(value)
    }

    fn profile(&self, asked: &Profile) -> Result<Value> {
        let state = self.run.state();
        let candidate = asked
            .candidate
            .map_or(state.best(), |number| state.candidates.get(number))
            .context("there is no such candidate")?;
        let diagnosis = state
            .diagnosis(candidate, asked.case)
            .context("only a listed case of a correct kernel has a profile")?;
        Ok(
            json!({"case": candidate.evaluation().map(|evaluation| &evaluation.cases[diagnosis.case_index]), "diagnosis": diagnosis}),
        )
    }
}

/// Having no correct kernel, or too slow a one, is no error here: the agent is about to send another.
fn advance(run: &mut Run, lab: &mut WorkerLease, context: &Context) -> Result<Summary> {
    let (status, _) = session::advance(run, lab, &SearchFlags::default(), &|_| None, context)?;
    let (summary, written) = crate::report::Files::finish(run, &status);
    let state = run.state();
    let measured = !state.candidates.is_empty()
        && state.unevaluated().is_none()
        && state.best().is_some() == state.conclusion().is_some();
    match status {
        Status::Failed(error) if !measured => bail!(error),
        Status::Interrupted => bail!("interrupted"),
        _ => written.map(|()| summary),
    }
}
