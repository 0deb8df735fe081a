//! Marks a stored winner that has failed a check outside its run.

use std::path::Path;

use anyhow::Result;
use kopt_harness::evaluate::Evaluation;

use super::Engine;
use crate::journal::{Event, Run};
use crate::report::{self, Files, page};

impl Engine {
    /// For an engine that was opened on the `best.cu` of the run in `dir`. Returns whether that run was marked,
    /// which it is not if the file is the user's edit, or was held to other standards than the run's.
    pub(crate) fn mark_refuted(&self, dir: &Path, evaluation: &Evaluation) -> Result<bool> {
        let Some(reason) =
            evaluation.reason.clone().filter(|_| evaluation.fails_a_probe() && Run::exists(dir))
        else {
            return Ok(false);
        };
        let mut run = Run::open(dir, self.context.env.secrets())?;
        let is_same = run.state().settings.standards() == self.lease.settings.standards()
            && report::check_unedited(&run).and(report::require_no_edit(&run)).is_ok();
        let Some(best) = run.state().best().filter(|_| is_same) else { return Ok(false) };
        if best.refuted.is_none() {
            run.record(&Event::Refuted { candidate: best.proposal.candidate, reason })?;
            let status = page::recorded_status(&run).unwrap_or(report::Status::Interrupted);
            Files::finish(&run, &status).1?;
        }
        Ok(true)
    }
}
