//! The evaluator as tools for a coding agent, over the Model Context Protocol on stdio.

mod arguments;
mod export;
mod folders;
mod open_run;
mod profile_model;
mod protocol;
mod wording;

use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use kopt_harness::spec::Plan;
use kopt_harness::support::cancel::unless_cancelled;
use serde_json::{Value, json};

pub(crate) use folders::Folders;

use crate::advice::guide;
use crate::batch::Job;
use crate::engine::{Context, NewRun, RunOptions, RunRequest, Subject, briefing};
use crate::journal::Run;
use crate::settings::{Languages, Overrides, ProviderKind};
use crate::support::clean_json;
use crate::workload::{self, Loaded};
use arguments::Open;
use open_run::OpenRun;
use protocol::Call;
use wording::{START_AGAIN, reword, reword_lists};

/// Holds what the user gave. Nothing that a client says counts as that.
pub(crate) struct Tools {
    pub results_dir: Option<PathBuf>,
    pub folders: Folders,
    /// The one command that a client may profile.
    pub program: Option<Job>,
    pub given: Overrides,
    /// Those of the server's flags that a batch takes too.
    pub batch_flags: Vec<String>,
    pub options: RunOptions,
    pub context: Context,
}

impl Tools {
    /// Until the client hangs up.
    pub(crate) async fn serve(&self) -> Result<()> {
        let (mut requests, mut open, secrets) = (protocol::listen(), None, self.context.env.secrets());
        while let Some((call, sender)) = unless_cancelled(&self.context.cancel, requests.recv()).await? {
            let result = self.answer(call, &mut open).await.and_then(|mut value| {
                reword_lists(&mut value);
                let mut cleaned = clean_json(&value, &|text| secrets.clean_result(text))?;
                if let Some(source) = value.pointer("/best/source") {
                    cleaned["best"]["source"] = source.clone();
                }
                Ok(cleaned)
            });
            let _ =
                sender.send(result.map_err(|error| secrets.clean_message(&reword(&format!("{error:#}")))));
        }
        Ok(())
    }

    async fn answer(&self, call: Call, open: &mut Option<OpenRun>) -> Result<Value> {
        match (call, open.as_mut()) {
            (Call::Guide(asked), open) => {
                let listed = (asked.language.map(Languages::list))
                    .or(open.map(|open| open.run().state().languages()))
                    .or(self.given.language.map(Languages::list));
                let language = listed.map(|listed| listed[0]).unwrap_or_default();
                let text = asked.section.map(|topic| guide::section(language, &topic)).transpose()?;
                Ok(json!({"sections": guide::names(language), "text": text}))
            }
            (Call::ProfileModel(asked), _) => self.profile_model(asked).await,
            (Call::Open(asked), _) => {
                let (request, notices) = self.request_for(*asked).await?;
                // The old run lets go of its directory and its card first.
                *open = None;
                let mut opened = self.present(OpenRun::new(request, &self.context).await?, open).await?;
                opened["notices"] = notices.into();
                Ok(opened)
            }
            (_, None) => bail!("no workload is open\nhelp: call open_workload first"),
            (_, Some(open)) if open.run().state().frozen.is_none() && open.questions().is_empty() => {
                bail!("the workload could not be drafted\n{START_AGAIN}")
            }
            (Call::Answer(answer), Some(drafting)) => {
                drafting.answer(answer).await?;
                self.present(open.take().context("no workload is open")?, open).await
            }
            (_, Some(open)) if open.run().state().frozen.is_none() => {
                bail!(
                    "the workload is not drafted yet\nhelp: answer its `questions`, or call open_workload again"
                )
            }
            (Call::Export(asked), Some(open)) => self.export(open.run(), &asked),
            (Call::Evaluate(kernel), Some(open)) => open.evaluate(kernel, false).await,
            (Call::Tune(kernel), Some(open)) => open.evaluate(kernel, true).await,
            (Call::Profile(asked), Some(open)) => open.profile(&asked),
            (Call::Best, Some(open)) => Ok(json!({"best": open.best()?, "summary": open.summary})),
        }
    }

    /// Makes `run` the open one, and says how it stands. Once its drafts are done, it goes on as any other.
    async fn present(&self, mut run: OpenRun, open: &mut Option<OpenRun>) -> Result<Value> {
        let questions = run.questions();
        if questions.is_empty() && run.run().state().settings.has_model() {
            let (drafted, language) =
                (Subject::Resume(run.run().dir.clone()), run.run().state().settings.language);
            drop(run);
            run = OpenRun::new(self.request(drafted, false, language), &self.context).await?;
        }
        let run = open.insert(run);
        let briefing = questions.is_empty().then(|| briefing(run.run())).transpose()?;
        Ok(
            json!({"run_dir": run.summary.run_dir, "questions": questions, "briefing": briefing, "best": run.best()?}),
        )
    }

    /// With the notices of loading. A workload that does not load leaves the open run as it is.
    async fn request_for(&self, asked: Open) -> Result<(RunRequest, Vec<String>)> {
        let language = asked.language;
        let is_alone = asked == Open { workload: asked.workload.clone(), language, ..Open::default() };
        if let Some(dir) = asked.workload.clone().filter(|dir| is_alone && Run::exists(dir)) {
            let drafts = Run::read(&dir, self.context.env.secrets())?.state().frozen.is_none();
            return Ok((self.request(Subject::Resume(dir), drafts, language), Vec::new()));
        }
        let sources = self.folders.sources(asked)?;
        let (copy, python) = (sources.clone(), self.given.python.clone());
        let loading = tokio::task::spawn_blocking(move || workload::load(&copy, python.as_deref()));
        let Loaded { brief, notices, .. } = loading.await??;
        let drafts =
            brief.complete().is_err() || brief.initial.iter().any(|kernel| !Plan::has_launch(kernel));
        let new = NewRun { sources, results_dir: self.results_dir.clone(), ..NewRun::default() };
        Ok((self.request(Subject::New(new), drafts, language), notices))
    }

    /// The agent is the model. It answers drafts as a person would, and sends kernels unasked.
    fn request(&self, subject: Subject, drafts: bool, language: Option<Languages>) -> RunRequest {
        let language = language.or(self.given.language);
        let provider = Some(if drafts { ProviderKind::Manual } else { ProviderKind::None });
        let options = RunOptions { for_agent: true, draft_only: drafts, ..self.options.clone() };
        RunRequest { subject, given: Overrides { provider, language, ..self.given.clone() }, options }
    }
}
