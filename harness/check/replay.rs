//! A few calls of a kernel, to be run again in a process that a sanitizer or a profiler watches.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::fixture::{Recipe, buffers};
use super::kit::Kit;
use super::shapes::{Budget, branch};
use super::{Bench, Layout, Listed, Program, Rig, Subject, Workspace};
use crate::compile::Unit;
use crate::spec::{Instance, Limits, Problem, describe_scalars};
use crate::verdict::Outcome;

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
        bench: &Bench,
        program: &Program,
        recipes: impl Iterator<Item = &'a Recipe>,
    ) -> Self {
        let mut branches: IndexMap<String, Vec<(f64, &Instance)>> = IndexMap::new();
        for Recipe { instance, .. } in recipes {
            if let Ok(resolved) = program.resolve(instance) {
                let load = Budget::SMALL.load(Budget::of(&bench.task.problem, instance, Some(&resolved)));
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
        Self::of(bench, program, instances)
    }

    /// These listed cases, in this order.
    pub(crate) fn of_cases(bench: &Bench, source: &str, cases: &[usize]) -> Outcome<Self> {
        let program = bench.program(source)?;
        bench.compile_listed(&program)?;
        let listed = cases.iter().filter_map(|index| bench.cases.iter().find(|case| case.index == *index));
        // A workspace compiles whatever else the replay will need.
        let rehearse = |case: &Listed| {
            bench.workspace(&*program, &*bench.fixture(case)?, Layout::USUAL).map(|_| case.full.clone())
        };
        Ok(Self::of(bench, &program, listed.map(rehearse).collect::<Outcome<_>>()?))
    }

    fn of(bench: &Bench, program: &Program, instances: Vec<Instance>) -> Self {
        Self {
            source: program.source.clone(),
            problem: bench.task.problem.clone(),
            limits: program.limits,
            instances,
            seed: bench.task.seed,
            units: [program.units(), bench.oracle.kit.units()].concat(),
        }
    }

    /// The shapes, in words. Empty if none is small enough.
    pub(crate) fn shapes(&self) -> Vec<String> {
        self.instances.iter().map(|instance| describe_scalars(&instance.scalars)).collect()
    }

    pub(crate) fn run(&self, rig: &Rig) -> Outcome<()> {
        let (program, kit) = (
            Program::new(rig, &self.source, &self.problem.signature, self.limits)?,
            Kit::new(rig, &self.problem)?,
        );
        for instance in &self.instances {
            let recipe = Recipe::new(String::new(), instance.clone(), self.seed);
            let (start, stage) = (recipe.generate(&kit)?, recipe.stage(Subject::Candidate));
            let layout = Layout { placement: None, ..Layout::USUAL };
            let workspace = Workspace::new(&kit, &program, instance, buffers(&start), layout, stage)?;
            rig.device.run(&workspace.call)?;
        }
        Ok(())
    }
}
