//! `--use-nsight`: counters for each correct kernel, or the emulator's counts where the card gives none.

use anyhow::Result;
use kopt_harness::evaluate::{Evaluation, Evaluator};
use kopt_harness::measure::Report;
use kopt_harness::worker::Update;

use super::WorkerLease;
use crate::settings::{Device, WorkerAddress};
use crate::support::Blobs;

#[derive(Default)]
pub(super) struct Profiler {
    /// Whether the user has been told that counters are missing.
    told: bool,
    given_up: bool,
    emulator: Option<Box<WorkerLease>>,
}

impl WorkerLease {
    /// Adds counts to `evaluation`, which is of the open workload, and returns Nsight Compute's whole report.
    pub(crate) async fn profile(
        &mut self,
        source: &str,
        evaluation: &mut Evaluation,
        blobs: &Blobs,
    ) -> Result<Option<Report>> {
        if !self.settings.use_nsight || evaluation.score().is_none() {
            return Ok(None);
        }
        if evaluation.emulated {
            self.tell_once("it needs a GPU");
            return Ok(None);
        }
        if !self.profiler.given_up {
            match self.worker().await?.profile(source, evaluation).await? {
                Ok(report) => return Ok(Some(report)),
                Err(missing) => {
                    self.tell_once(&missing.reason);
                    self.profiler.given_up = missing.lasting;
                }
            }
        }
        match self.emulate(source, blobs).await {
            Ok(emulated) if emulated.score().is_some() => evaluation.adopt_counts(&emulated),
            Ok(_) => {}
            Err(error) => tracing::debug!("the emulator has no counts: {error:#}"),
        }
        kopt_harness::support::cancel::check(&self.slot.cancel)?;
        Ok(None)
    }

    fn tell_once(&mut self, reason: &str) {
        if !std::mem::replace(&mut self.profiler.told, true) {
            self.say(Update::Notice(format!(
                "--use-nsight gets no counters: {reason}. Findings use the emulator's counts instead, where it can run the kernel"
            )));
        }
    }

    /// On this machine, wherever the GPU is.
    async fn emulate(&mut self, source: &str, blobs: &Blobs) -> Result<Evaluation> {
        let task = self.worker().await?.task()?.clone();
        let fresh = self.sibling(WorkerAddress { command: None, device: Some(Device::Cpu) });
        let emulator = self.profiler.emulator.get_or_insert(Box::new(fresh));
        emulator.open(&task.problem, &task.reference, blobs).await?;
        emulator.worker().await?.check(source).await.map(|(evaluation, _)| evaluation)
    }
}
