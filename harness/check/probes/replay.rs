//! A few calls of a kernel, to be run again in a process that a sanitizer or a profiler watches.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::sampler::{Cost, branch};
use crate::check::workload::{LoadedCase, LoadedWorkload};
use crate::exec::{DeviceContext, HelperKernels, InputSpec, Layout, Program, Subject, Workspace, buffers};
use crate::lang::Unit;
use crate::spec::{Instance, Limits, Outcome, Problem, describe_scalars, is_triton};

const SHAPES_PER_BRANCH: usize = 3;
const MAX_BRANCHES: usize = 8;
/// A branch with no small shape is replayed at up to this many times the small budget.
const STRETCH: f64 = 64.0;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Replay {
    source: String,
    problem: Problem,
    limits: Limits,
    instances: Vec<Instance>,
    seed: u64,
    /// What the calls need compiled.
    pub(crate) units: Vec<Unit>,
}

impl Replay {
    /// For each branch, takes the largest shapes that are still small: they have the most tiles and loops.
    pub(super) fn new<'a>(
        workload: &LoadedWorkload,
        program: &Program,
        all_inputs: impl Iterator<Item = &'a InputSpec>,
    ) -> Self {
        let mut branches: IndexMap<String, Vec<(f64, &Instance)>> = IndexMap::new();
        for InputSpec { instance, .. } in all_inputs {
            if let Ok(resolved) = program.resolve(instance) {
                let load = Cost::SMALL.load(Cost::of(&workload.task.problem, instance, Some(&resolved)));
                branches.entry(branch(&resolved)).or_default().push((load, instance));
            }
        }
        let mut instances = Vec::new();
        for found in branches.values_mut().take(MAX_BRANCHES) {
            found.sort_by(|a, b| a.0.total_cmp(&b.0));
            let affordable =
                found.partition_point(|(load, _)| *load <= 1.0).max(usize::from(found[0].0 <= STRETCH));
            instances.extend(
                found[..affordable]
                    .iter()
                    .rev()
                    .take(SHAPES_PER_BRANCH)
                    .map(|(_, instance)| (*instance).clone()),
            );
        }
        Self::of(workload, program, instances)
    }

    /// These listed cases, in this order.
    pub(crate) fn of_cases(workload: &LoadedWorkload, source: &str, cases: &[usize]) -> Outcome<Self> {
        let program = workload.program(source)?;
        workload.compile_listed(&program)?;
        let listed = cases.iter().filter_map(|index| workload.cases.iter().find(|case| case.index == *index));
        // A workspace compiles whatever else the replay will need.
        let prepare = |case: &LoadedCase| {
            workload.workspace(&*program, &*workload.data(case)?, Layout::USUAL).map(|_| case.full.clone())
        };
        Ok(Self::of(workload, &program, listed.map(prepare).collect::<Outcome<_>>()?))
    }

    fn of(workload: &LoadedWorkload, program: &Program, instances: Vec<Instance>) -> Self {
        Self {
            source: program.source.clone(),
            problem: workload.task.problem.clone(),
            limits: program.limits,
            instances,
            seed: workload.task.seed,
            units: [program.units(), workload.oracle.helpers.units()].concat(),
        }
    }

    /// Whether only the compiler can have put anything in shared memory.
    pub(crate) fn hides_shared_memory(&self) -> bool {
        is_triton(&self.source) && !self.source.contains("inline_asm")
    }

    /// The shapes, in words. Empty if none is small enough.
    pub(crate) fn shapes(&self) -> Vec<String> {
        self.instances.iter().map(|instance| describe_scalars(&instance.scalars)).collect()
    }

    pub(crate) fn run(&self, context: &DeviceContext) -> Outcome<()> {
        let (program, helpers) = (
            Program::of(context, &self.source, &self.problem, self.limits)?,
            HelperKernels::new(context, &self.problem)?,
        );
        for instance in &self.instances {
            let inputs = InputSpec::new(String::new(), instance.clone(), self.seed);
            let (start, stage) = (inputs.generate(&helpers)?, inputs.stage(Subject::Candidate));
            let layout = Layout { placement: None, ..Layout::USUAL };
            let workspace = Workspace::new(&helpers, &program, instance, buffers(&start), layout, stage)?;
            context.device.run(&workspace.call)?;
        }
        Ok(())
    }
}
