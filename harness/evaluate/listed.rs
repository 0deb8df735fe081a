//! Checks 1 to 3: compile, the listed cases, and their timing.

use super::evaluation::{CaseResult, Measured};
use crate::check::LoadedWorkload;
use crate::exec::Layout;
use crate::measure;
use crate::spec::{Check, Outcome, describe_scalars};

impl LoadedWorkload {
    pub(crate) fn check_listed(&self, source: &str) -> Outcome<Measured> {
        self.context.host.begin(Check::Compile);
        if let Some(smaller) = self.for_interpreter(source)? {
            return smaller.check_listed(source);
        }
        let program = self.program(source)?;
        let plans = self.compile_listed(&program)?;

        self.context.host.begin(Check::Cases);
        for case in &self.cases {
            let data = self.data(case)?;
            self.trial(&program, &data, Layout::USUAL, "")?;
            self.check_repeatable(&*program, &data)?;
        }

        self.context.host.begin(Check::Timing);
        let mut cases = Vec::new();
        for (case, resolved) in self.cases.iter().zip(plans) {
            let mut result = CaseResult::listed(&self.task.problem, case.index);
            result.shrunk_to =
                (case.inputs.instance != case.full).then(|| describe_scalars(&case.inputs.instance.scalars));
            if self.context.emulated() {
                let survey = self.survey(&*program, case)?;
                (result.memory_cost, result.waste) = (Some(survey.memory_cost), Some(survey.waste));
            } else {
                let timed = measure::time_checked(self, &*program, &*self.data(case)?)?;
                (result.latency_ms, result.timed_launches, result.prepare_ms) =
                    (Some(timed.millis), Some(timed.launches), timed.prepare_ms);
            }
            result.resources = program
                .kernels(&resolved)
                .into_iter()
                .filter_map(|kernel| Some((kernel.name, kernel.resources?)))
                .collect();
            result.plan = Some(resolved);
            cases.push(result);
        }
        cases.sort_by_key(|case| case.case_index);
        Ok(Measured { cases, compiler_log: program.log() })
    }
}
