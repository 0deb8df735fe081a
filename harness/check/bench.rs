//! A workload set up on a device: its oracle, its listed cases, and the fixtures that stay resident.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::compare::Comparison;
use super::fixture::{Expected, Fixture, Recipe, buffers};
use super::kit::Kit;
use super::memory::Allocation;
use super::oracle::{Oracle, Reference};
use super::{Contender, Layout, Program, Rig, Subject, Workspace, shrink};
use crate::device::{Buffer, Reset};
use crate::measure::Sampling;
use crate::random::fresh_seed;
use crate::spec::{Instance, Limits, Precision, Problem, Purpose, Tensor, Timing};
use crate::verdict::{Fault, Outcome, Verdict};

/// Enough for a candidate, the holder and the kernels that a report compares them with.
const RESIDENT_PROGRAMS: usize = 8;
/// The calls in a graph. Launching it and its events cost some 4 µs, which leaves about 0.1 µs for each.
const GRAPH_CALLS: usize = 32;

/// What kernels are judged against.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub problem: Problem,
    pub reference: String,
    pub precision: Precision,
    pub sampling: Sampling,
    /// On candidates alone.
    pub limits: Limits,
    /// Decides every input and every hidden probe.
    pub seed: u64,
    /// Whether a candidate must give the same bits in every run.
    pub deterministic: bool,
}

pub(crate) struct Listed {
    pub(crate) index: usize,
    pub(crate) purpose: Purpose,
    /// As the workload states it.
    pub(crate) full: Instance,
    /// As it runs: smaller than `full` where the emulator cannot afford that.
    pub(crate) recipe: Recipe,
    /// The emulator's effort for one run of the reference. Zero on a GPU.
    pub(super) work: f64,
}

pub(crate) struct Bench {
    pub(crate) rig: Rig,
    pub(crate) task: Task,
    pub(super) oracle: Oracle,
    /// Smallest first.
    pub(crate) cases: Vec<Listed>,
    /// Both are least recently used first.
    fixtures: RefCell<VecDeque<Rc<Fixture>>>,
    programs: RefCell<VecDeque<Rc<Program>>>,
    listed_rms: RefCell<Vec<f64>>,
}

impl Bench {
    /// A [`Fault::Kernel`] from here is the reference's.
    pub(crate) fn new(rig: Rig, task: Task) -> Outcome<Self> {
        task.problem.validate()?;
        let reference = Reference::new(&rig, &task.reference, &task.problem.signature)?;
        let oracle = Oracle {
            rig: rig.clone(),
            kit: Kit::new(&rig, &task.problem)?,
            reference,
            precision: task.precision,
        };
        let (fixtures, programs, listed_rms) = Default::default();
        let mut bench = Self { rig, task, oracle, cases: Vec::new(), fixtures, programs, listed_rms };
        for (index, case) in bench.task.problem.cases.iter().enumerate() {
            let full = bench.task.problem.instance(case)?;
            let mut recipe =
                Recipe::new(format!("case {index} ({})", case.summary()), full.clone(), bench.task.seed);
            let work = if bench.rig.emulated() { shrink::to_fit(&bench, case, &mut recipe)? } else { 0.0 };
            if !bench.has_room_for(&recipe.instance) {
                return Err(Fault::OutOfMemory(Self::peak_bytes(&recipe.instance)));
            }
            bench.cases.push(Listed { index, purpose: case.purpose, full, recipe, work });
        }
        bench.cases.sort_by_key(|case| case.full.bytes());
        Ok(bench)
    }

    /// The fixture, a workspace, a second one for the oracle, and the images of strided tensors.
    fn peak_bytes(instance: &Instance) -> usize {
        let strided = instance.tensors.iter().filter(|tensor| tensor.strides.is_some());
        Fixture::footprint(instance) + 2 * instance.bytes() + strided.map(Tensor::span_bytes).sum::<usize>()
    }

    fn room(&self) -> usize {
        self.rig.device.info().free_memory_bytes as usize / 10 * 9
    }

    pub(super) fn has_room_for(&self, instance: &Instance) -> bool {
        Self::peak_bytes(instance) <= self.room()
    }

    /// The most that checking the program takes, scratch included.
    pub(super) fn needs(program: &dyn Contender, instance: &Instance) -> Outcome<usize> {
        let scratch: usize = program.scratch(instance)?.iter().map(|scratch| scratch.bytes).sum();
        Ok((Self::peak_bytes(instance) + 2 * scratch).max(1))
    }

    pub(crate) fn program(&self, source: &str) -> Outcome<Rc<Program>> {
        self.program_within(source, self.task.limits)
    }

    pub(super) fn program_within(&self, source: &str, limits: Limits) -> Outcome<Rc<Program>> {
        let mut programs = self.programs.borrow_mut();
        let program = match programs
            .iter()
            .position(|known| known.source == source && known.limits == limits)
            .and_then(|at| programs.remove(at))
        {
            Some(known) => known,
            None => Rc::new(Program::new(&self.rig, source, &self.task.problem.signature, limits)?),
        };
        if programs.len() == RESIDENT_PROGRAMS {
            programs.pop_front();
        }
        programs.push_back(program.clone());
        Ok(program)
    }

    /// For a probe that is too large to keep.
    pub(super) fn passing_fixture(&self, recipe: &Recipe) -> Outcome<Rc<Fixture>> {
        self.oracle.answer(recipe, &self.listed_rms.borrow()).map(Rc::new)
    }

    /// A [`Fault::Kernel`] from here is the reference's.
    pub(super) fn try_fixture(&self, recipe: &Recipe) -> Outcome<Rc<Fixture>> {
        let mut fixtures = self.fixtures.borrow_mut();
        let known =
            fixtures.iter().position(|known| known.recipe == *recipe).and_then(|at| fixtures.remove(at));
        // Others share the card, so fixtures that merely save time keep to half of it.
        let spare = (self.room() / 2).saturating_sub(Self::peak_bytes(&recipe.instance));
        while fixtures.iter().map(|held| Fixture::footprint(&held.recipe.instance)).sum::<usize>() > spare {
            // Probes come round in a cycle, so dropping the newest keeps some of them resident.
            let newest_probe = fixtures.iter().rposition(|held| held.recipe.hidden);
            fixtures.remove(newest_probe.unwrap_or(0));
        }
        let fixture = match known {
            Some(known) => known,
            None if recipe.hidden => Rc::new(self.oracle.answer(recipe, &self.listed_rms.borrow())?),
            None => Rc::new(self.oracle.answer(recipe, &[])?),
        };
        if !recipe.hidden {
            let mut scales = self.listed_rms.borrow_mut();
            scales.resize(recipe.instance.tensors.len(), 0.0);
            fixture
                .outputs
                .iter()
                .for_each(|output| scales[output.index] = scales[output.index].max(output.rms));
        }
        fixtures.push_back(fixture.clone());
        Ok(fixture)
    }

    /// For a listed case, which the reference has been seen to answer.
    pub(crate) fn fixture(&self, case: &Listed) -> Outcome<Rc<Fixture>> {
        self.try_fixture(&case.recipe).map_err(blame_reference)
    }

    /// PyTorch's time for each of its calls on a listed case.
    pub(crate) fn time_torch(&self, case: &Listed, compiled: bool) -> Outcome<Vec<f64>> {
        let Reference::Torch(torch) = &self.oracle.reference else {
            return Err(Fault::kernel(Verdict::Unsupported, "the reference is not PyTorch code"));
        };
        torch.time(&*self.fixture(case)?, self.task.precision, compiled, self.task.sampling)
    }

    pub(super) fn workspace<'a>(
        &'a self,
        program: &dyn Contender,
        fixture: &'a Fixture,
        layout: Layout,
    ) -> Outcome<Workspace<'a>> {
        let (instance, stage) = (&fixture.recipe.instance, fixture.recipe.stage(Subject::Candidate));
        self.rig.host.using(program.tuned(instance));
        Workspace::new(&self.oracle.kit, program, instance, buffers(&fixture.start), layout, stage)
    }

    /// With as many copies as the case's way of timing takes.
    pub(crate) fn timed_workspace<'a>(
        &'a self,
        program: &dyn Contender,
        fixture: &'a Fixture,
    ) -> Outcome<Workspace<'a>> {
        let (instance, one) = (&fixture.recipe.instance, || self.workspace(program, fixture, Layout::USUAL));
        let calls = match instance.timing {
            Timing::Events => 1,
            Timing::Graph => (self.room() / 2 / Self::needs(program, instance)?).clamp(2, GRAPH_CALLS),
        };
        Ok(one()?.rotating((1..calls).map(|_| one()).collect::<Outcome<_>>()?))
    }

    /// Runs the program once and checks everything that it did.
    pub(crate) fn trial(
        &self,
        program: &dyn Contender,
        fixture: &Fixture,
        layout: Layout,
        how: &str,
    ) -> Outcome<()> {
        let mut workspace = self.workspace(program, fixture, layout)?;
        workspace.stage.place += how;
        self.rig.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
        self.verify(fixture, &workspace)
    }

    /// Checks what the workspace's last call left behind.
    pub(crate) fn verify(&self, fixture: &Fixture, workspace: &Workspace) -> Outcome<()> {
        let (instance, outputs) = (&fixture.recipe.instance, workspace.outputs()?);
        self.oracle.kit.settle(instance, &buffers(&fixture.start), &outputs, &workspace.stage)?;
        for expected in &fixture.outputs {
            let (Some(got), tensor) =
                (outputs[expected.index].as_ref().map(|held| held.buffer), &instance.tensors[expected.index])
            else {
                continue;
            };
            if !self.accepts(fixture, expected, got)? {
                let tolerance = expected.conditioned.get().unwrap_or(&expected.tolerance);
                let comparison = Comparison { tensor, want: expected.values.buffer, tolerance };
                let poison = tensor.data.is_none().then_some(workspace.layout.poison);
                let form = if self.task.problem.canonical.is_some() { "in canonical form, " } else { "" };
                let reason = format!("{form}{}", comparison.explain(&*self.rig.device, got, poison)?);
                return Err(Fault::kernel(Verdict::Wrong, reason).at(&workspace.stage.place));
            }
        }
        let chosen = fresh_seed() as usize % workspace.copies.len().max(1);
        workspace.copies.get(chosen).map_or(Ok(()), |copy| self.verify(fixture, copy))
    }

    fn accepts(&self, fixture: &Fixture, expected: &Expected, got: Buffer) -> Outcome<bool> {
        let (device, tensor) = (&*self.rig.device, &fixture.recipe.instance.tensors[expected.index]);
        let mut accepted = expected.accepted.borrow_mut();
        if let Some(earlier) = &*accepted
            && device.first_difference(got, earlier.buffer)?.is_none()
        {
            return Ok(true);
        }
        let within =
            |tolerance| Comparison { tensor, want: expected.values.buffer, tolerance }.accepts(device, got);
        if !within(expected.conditioned.get().unwrap_or(&expected.tolerance))? {
            if expected.conditioned.get().is_some() {
                return Ok(false);
            }
            let wider = match self.oracle.conditioned(fixture, expected) {
                // A reference that cannot take moved inputs earns the kernel no room.
                Err(Fault::Kernel(rejection)) if rejection.verdict == Verdict::Wrong => {
                    expected.tolerance.clone()
                }
                wider => wider?,
            };
            if !within(expected.conditioned.get_or_init(|| wider))? {
                return Ok(false);
            }
        }
        let copy = accepted.take().map_or_else(|| Allocation::new(&self.rig.device, got.bytes), Ok)?;
        device.reset(Reset::Copy { to: copy.buffer, from: got })?;
        *accepted = Some(copy);
        Ok(true)
    }
}

fn blame_reference(fault: Fault) -> Fault {
    match fault {
        Fault::Kernel(rejection) => anyhow!("the reference failed: {}", rejection.reason).into(),
        fault => fault,
    }
}
