//! What a kernel's times on other data do to its evaluation.

use super::evaluation::{CaseResult, Evaluation, mean};
use crate::check::Implementation;
use crate::measure::{Entrant, SlowCase, SlowdownSearch, Slowdowns};
use crate::spec::{Check, Problem};

impl Entrant {
    /// A candidate, to be timed on the data that each case of its evaluation was scored on.
    pub fn scored_as(source: &str, cases: &[CaseResult]) -> Self {
        let slow = |case: &CaseResult| Some((case.case_index, case.slowdown.as_ref()?.data.clone()));
        Self {
            implementation: Implementation::Candidate(source.into()),
            slow_on: cases.iter().filter_map(slow).collect(),
        }
    }
}

impl Evaluation {
    pub(crate) fn slowdown_search(&self, source: &str, problem: &Problem) -> SlowdownSearch {
        let timed = problem.weights().filter_map(|(case, _)| Some((case, self.cases.get(case)?.latency_ms?)));
        SlowdownSearch { source: source.into(), listed_ms: timed.collect(), reference_first: false }
    }

    pub(crate) fn add_slowdowns(&mut self, problem: &Problem, Slowdowns { sets, slow, untried }: Slowdowns) {
        for SlowCase { case, millis, launches, slowdown } in slow {
            let result = &mut self.cases[case];
            self.warnings.push(format!(
                "case {case} ({}) takes {:.1} times as long {}, so that time is its score\n\
                 help: if real inputs are always like the listed ones, add \"fixed_values\": true beside `cases`",
                result.size_summary,
                millis / slowdown.listed_ms,
                slowdown.data
            ));
            (result.latency_ms, result.timed_launches, result.slowdown) =
                (Some(millis), Some(launches), Some(slowdown));
        }
        self.warnings.extend(untried.into_iter().map(|case| {
            format!("case {case} was not timed on other data, since the GPU has too little memory")
        }));
        self.geometric_mean_ms = mean(problem, &self.cases, |case| case.latency_ms);
        self.note_on_timing(&match sets {
            0 => "on no other data".into(),
            1 => "also on 1 set of other data".into(),
            _ => format!("also on {sets} sets of other data"),
        });
    }

    pub(super) fn note_on_timing(&mut self, note: &str) {
        for record in self.checks.iter_mut().filter(|record| record.check == Check::Timing) {
            record.note += &format!("; {note}");
        }
    }
}
