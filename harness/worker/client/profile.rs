//! Adds Nsight Compute's counters to an evaluation.

use anyhow::Result;

use super::{Worker, unexpected};
use crate::evaluate::Evaluation;
use crate::measure::Report;
use crate::worker::protocol::{Answer, Job, NoCounters};

/// Each launch is replayed some 30 times, which takes about a second.
const MOST_CASES: usize = 4;

impl Worker {
    /// Profiles the performance cases that have the most to gain. No time in `evaluation` changes.
    pub async fn profile(
        &mut self,
        source: &str,
        evaluation: &mut Evaluation,
    ) -> Result<Result<Report, NoCounters>> {
        let chosen: Vec<_> = evaluation.by_room_to_gain().into_iter().take(MOST_CASES).collect();
        let cases = chosen.iter().map(|case| case.case_index).collect();
        let (launched, kernels): (Vec<usize>, Vec<String>) = chosen
            .iter()
            .flat_map(|case| {
                let launches = case.plan.iter().flat_map(|plan| &plan.launches);
                launches
                    .filter(|launch| launch.geometry.blocks() > 0)
                    .map(|launch| (case.case_index, launch.kernel.clone()))
            })
            .collect();
        let this_once = |reason: String| NoCounters { reason, lasting: false };
        let table = match self.run(Job::Profile { source: source.into(), cases }).await?.result {
            Ok(Answer::Profiled(table)) => table,
            Ok(_) => return Err(unexpected()),
            Err(failure) => Err(this_once(failure.rejection.reason)),
        };
        let report = table.and_then(|table| {
            let own =
                |all: Report| if all.launch_count() > launched.len() { all.only(&kernels) } else { all };
            let report = Report::parse(&table).and_then(|report| own(report).for_cases(&launched));
            report.map_err(|error| this_once(format!("ncu failed: {error:#}")))
        });
        Ok(report.inspect(|report| {
            evaluation.cases.iter_mut().for_each(|case| case.counters = report.counters(case.case_index))
        }))
    }
}
