//! The evaluator as tools for a coding agent, over the Model Context Protocol on stdio.

mod open_run;
mod protocol;

use std::path::PathBuf;

use anyhow::{Result, bail};
use kopt_harness::lang::CUDA;
use kopt_harness::support::cancel::unless_cancelled;
use serde_json::{Value, json};

use crate::advice::guide;
use crate::engine::{Context, NewRun, RunOptions, RunRequest, Subject, briefing};
use crate::journal::Run;
use crate::settings::{Overrides, ProviderKind};
use crate::support::clean_json;
use crate::workload::{self, Sources};
use open_run::OpenRun;
use protocol::Call;

/// Holds what every run that the agent opens is given.
pub(crate) struct Tools {
    pub results_dir: Option<PathBuf>,
    pub given: Overrides,
    pub options: RunOptions,
    pub context: Context,
}

impl Tools {
    /// Until the client hangs up.
    pub(crate) async fn serve(&self) -> Result<()> {
        let (mut requests, mut open, secrets) = (protocol::listen(), None, self.context.env.secrets());
        while let Some((call, sender)) = unless_cancelled(&self.context.cancel, requests.recv()).await? {
            let result = self.answer(call, &mut open).await.and_then(|value| {
                let mut cleaned = clean_json(&value, &|text| secrets.clean_result(text))?;
                if let Some(source) = value.pointer("/best/source") {
                    cleaned["best"]["source"] = source.clone();
                }
                Ok(cleaned)
            });
            let _ = sender.send(result.map_err(|error| secrets.clean_message(&format!("{error:#}"))));
        }
        Ok(())
    }

    async fn answer(&self, call: Call, open: &mut Option<OpenRun>) -> Result<Value> {
        match (call, open.as_mut()) {
            (Call::Guide(asked), open) => {
                let frozen = open.and_then(|open| open.run().state().frozen.as_ref());
                let language = frozen.map_or(&CUDA, |frozen| frozen.language());
                let text = asked.section.map(|topic| guide::section(language, &topic)).transpose()?;
                Ok(json!({"sections": guide::names(language), "text": text}))
            }
            (Call::Open(asked), _) => {
                let request = self.request_for(asked.workload.into())?;
                // The old run lets go of its directory and its card first.
                *open = None;
                let open = open.insert(OpenRun::new(request, &self.context).await?);
                Ok(
                    json!({"run_dir": open.summary.run_dir, "briefing": briefing(open.run())?, "best": open.best()?}),
                )
            }
            (_, None) => bail!("no workload is open\nhelp: call open_workload first"),
            (Call::Evaluate(kernel), Some(open)) => open.evaluate(kernel, false).await,
            (Call::Tune(kernel), Some(open)) => open.evaluate(kernel, true).await,
            (Call::Profile(asked), Some(open)) => open.profile(&asked),
            (Call::Best, Some(open)) => Ok(json!({"best": open.best()?, "summary": open.summary})),
        }
    }

    /// A workload that does not load leaves the open run as it is.
    fn request_for(&self, workload: PathBuf) -> Result<RunRequest> {
        let sources = Sources { workload: Some(workload.clone()), ..Sources::default() };
        let subject = if Run::exists(&workload) {
            Run::read(&workload, self.context.env.secrets())?.frozen()?;
            Subject::Resume(workload)
        } else {
            workload::load(&sources, self.given.python.as_deref())?;
            Subject::New(NewRun { sources, results_dir: self.results_dir.clone(), ..NewRun::default() })
        };
        let given = Overrides { provider: Some(ProviderKind::None), ..self.given.clone() };
        Ok(RunRequest { subject, given, options: RunOptions { for_agent: true, ..self.options.clone() } })
    }
}
