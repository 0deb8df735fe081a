//! Checks 1 to 3: compile, the listed cases, and their timing.

use super::bench::Listed;
use super::{Bench, Check, Contender, Layout, Program, Subject};
use crate::device::Survey;
use crate::evaluation::{CaseResult, Measured};
use crate::measure;
use crate::spec::{Resolved, describe_scalars};
use crate::verdict::Outcome;

impl Bench {
    pub(crate) fn check_listed(&self, source: &str) -> Outcome<Measured> {
        self.rig.host.begin(Check::Compile);
        let program = self.program(source)?;
        let plans = self.compile_listed(&program)?;

        self.rig.host.begin(Check::Cases);
        for case in &self.cases {
            let fixture = self.fixture(case)?;
            self.trial(&*program, &fixture, Layout::USUAL, "")?;
            self.check_repeatable(&*program, &fixture)?;
        }

        self.rig.host.begin(Check::Timing);
        let mut cases = Vec::new();
        for (case, resolved) in self.cases.iter().zip(plans) {
            let mut result = CaseResult::listed(&self.task.problem, case.index);
            result.shrunk_to =
                (case.recipe.instance != case.full).then(|| describe_scalars(&case.recipe.instance.scalars));
            if self.rig.emulated() {
                let survey = self.survey(&*program, case)?;
                (result.memory_cost, result.waste) = (Some(survey.memory_cost), Some(survey.waste));
            } else {
                let timed = measure::time_checked(self, &*program, &*self.fixture(case)?)?;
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

    /// Builds what the listed cases need and checks each launch's arguments, before anything runs.
    pub(crate) fn compile_listed(&self, program: &Program) -> Outcome<Vec<Resolved>> {
        let resolve =
            |case: &Listed| program.resolve(&case.full).map_err(|fault| fault.at(&case.recipe.place));
        let plans = self.cases.iter().map(resolve).collect::<Outcome<Vec<_>>>()?;
        let shrunk: Vec<Resolved> =
            self.cases.iter().filter_map(|case| program.resolve(&case.recipe.instance).ok()).collect();
        program.build(plans.iter().chain(&shrunk))?;
        for case in &self.cases {
            program.dry_call(&case.full)?;
        }
        Ok(plans)
    }

    /// Of the case at its full size, since shrunk shapes rank kernels differently.
    pub(crate) fn survey(&self, program: &dyn Contender, case: &Listed) -> Outcome<Survey> {
        let call = program.dry_call(&case.full).map_err(|fault| fault.at(&case.recipe.place))?;
        let survey =
            self.rig.watched(case.recipe.stage(Subject::Candidate), |device| device.survey(&call))?;
        Ok(Survey { memory_cost: survey.memory_cost.max(1.0), ..survey })
    }
}
