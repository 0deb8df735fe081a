//! A workload set up on a device: its oracle, its listed cases, and the test data that stays resident.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::anyhow;

use super::oracle::{Expected, Oracle, Reference, TestData};
use super::shrink;
use super::tolerance::OutputCheck;
use crate::device::{Buffer, Reset, Survey};
use crate::exec::{
    Allocation, DeviceContext, HelperKernels, InputSpec, Launchable, Layout, Outputs, Program, Stage,
    Subject, Workspace, buffers,
};
use crate::lang::Language;
use crate::spec::{Fault, Instance, Limits, Outcome, Purpose, Rejection, Resolved, Task, Timing, Verdict};
use crate::support::random::fresh_seed;

/// Enough for a candidate, the holder and the kernels that a report compares them with.
const RESIDENT_PROGRAMS: usize = 8;
/// On the emulator each takes two or three mappings, however small it is, and Linux gives a process 65,530.
const RESIDENT_TENSORS: usize = 10_000;
/// The calls in a graph. Launching it and its events cost some 4 µs, which leaves about 0.1 µs for each.
const GRAPH_CALLS: usize = 32;
const AS_A_CANDIDATE: &str = "the reference lacks the two passes of a kernel\n\
                              help: give a kernel to start from with --initial-kernel, or let a model draft one\n";

pub(crate) struct LoadedCase {
    pub(crate) index: usize,
    pub(crate) purpose: Purpose,
    /// As the workload states it.
    pub(crate) full: Instance,
    /// As it runs: smaller than `full` where the emulator cannot afford that.
    pub(crate) inputs: InputSpec,
    /// The emulator's effort for one run of the reference. Zero on a GPU.
    pub(crate) work: f64,
}

pub(crate) struct LoadedWorkload {
    pub(crate) context: DeviceContext,
    pub(crate) task: Task,
    pub(crate) oracle: Oracle,
    /// Smallest first.
    pub(crate) cases: Vec<LoadedCase>,
    /// Its cases and hidden shapes are cut down to what Triton's interpreter can afford.
    pub(crate) is_interpreted: bool,
    /// Both are least recently used first.
    resident: RefCell<VecDeque<Rc<TestData>>>,
    programs: RefCell<VecDeque<Rc<Program>>>,
    listed_rms: RefCell<Vec<f64>>,
}

impl LoadedWorkload {
    /// A [`Fault::Kernel`] from here is the reference's.
    pub(crate) fn new(context: DeviceContext, task: Task) -> Outcome<Self> {
        Self::sized_for(context, task, None)
    }

    /// The workload again with smaller cases, if Triton's interpreter is to run this kernel.
    pub(crate) fn for_interpreter(&self, source: &str) -> Outcome<Option<Self>> {
        if self.is_interpreted || !self.interprets(source) {
            return Ok(None);
        }
        Self::sized_for(self.context.clone(), self.task.clone(), Some(&*self.program(source)?)).map(Some)
    }

    pub(super) fn interprets(&self, source: &str) -> bool {
        self.context.emulated() && !Language::of(source).compiles_as_cuda
    }

    fn sized_for(context: DeviceContext, task: Task, interpreted: Option<&Program>) -> Outcome<Self> {
        task.problem.validate()?;
        let reference = Reference::new(&context, &task.reference, &task.problem.signature)?;
        let oracle = Oracle {
            context: context.clone(),
            helpers: HelperKernels::new(&context, &task.problem)?,
            reference,
            precision: task.precision,
        };
        let (cases, resident, programs, listed_rms) = Default::default();
        let is_interpreted = interpreted.is_some();
        let mut workload =
            Self { context, task, oracle, cases, is_interpreted, resident, programs, listed_rms };
        for (index, case) in workload.task.problem.cases.iter().enumerate() {
            let full = workload.task.problem.instance(case)?;
            let mut inputs = InputSpec::new(
                format!("case {index} ({})", case.summary()),
                full.clone(),
                workload.task.seed,
            );
            let work = if workload.context.emulated() {
                shrink::to_fit(&workload.oracle, &workload.task.problem, case, &mut inputs, interpreted)?
            } else {
                0.0
            };
            if !workload.oracle.has_room_for(&inputs.instance) {
                return Err(Fault::OutOfMemory(TestData::peak_bytes(&inputs.instance)));
            }
            workload.cases.push(LoadedCase { index, purpose: case.purpose, full, inputs, work });
        }
        workload.cases.sort_by_key(|case| case.full.bytes());
        Ok(workload)
    }

    /// The most that checking the program takes, scratch included.
    pub(crate) fn needs(program: &dyn Launchable, instance: &Instance) -> Outcome<usize> {
        let scratch: usize = program.scratch(instance)?.iter().map(|scratch| scratch.bytes).sum();
        Ok((TestData::peak_bytes(instance) + 2 * scratch).max(1))
    }

    /// A candidate's, which is held to the user's limits and to the rules of the two passes.
    pub(crate) fn program(&self, source: &str) -> Outcome<Rc<Program>> {
        let program = self.program_within(source, self.task.limits)?;
        program.plan.check_passes(&self.task.problem).map_err(|cause| {
            let note = if source == self.task.reference && self.task.problem.has_gradient() {
                AS_A_CANDIDATE
            } else {
                ""
            };
            Fault::kernel(Verdict::CompileError, format!("{note}{cause}"))
        })?;
        Ok(program)
    }

    pub(super) fn program_within(&self, source: &str, limits: Limits) -> Outcome<Rc<Program>> {
        let mut programs = self.programs.borrow_mut();
        let program = match programs
            .iter()
            .position(|known| known.source == source && known.limits == limits)
            .and_then(|at| programs.remove(at))
        {
            Some(known) => known,
            None => Rc::new(Program::of(&self.context, source, &self.task.problem, limits)?),
        };
        if programs.len() == RESIDENT_PROGRAMS {
            programs.pop_front();
        }
        programs.push_back(program.clone());
        Ok(program)
    }

    /// Builds what the listed cases need and checks each launch's arguments, before anything runs.
    pub(crate) fn compile_listed(&self, program: &Program) -> Outcome<Vec<Resolved>> {
        let resolve =
            |case: &LoadedCase| program.resolve(&case.full).map_err(|fault| fault.at(&case.inputs.place));
        let plans = self.cases.iter().map(resolve).collect::<Outcome<Vec<_>>>()?;
        let shrunk: Vec<Resolved> =
            self.cases.iter().filter_map(|case| program.resolve(&case.inputs.instance).ok()).collect();
        program.build(plans.iter().chain(&shrunk))?;
        for case in &self.cases {
            program.dry_call(&case.full)?;
        }
        self.cases.iter().map(|case| program.resolve_compiled(&case.full)).collect()
    }

    /// Of the case at its full size, since shrunk shapes rank kernels differently.
    pub(crate) fn survey(&self, program: &dyn Launchable, case: &LoadedCase) -> Outcome<Survey> {
        let call = program.dry_call(&case.full).map_err(|fault| fault.at(&case.inputs.place))?;
        let survey =
            self.context.watched(case.inputs.stage(Subject::Candidate), |device| device.survey(&call))?;
        Ok(Survey { memory_cost: survey.memory_cost.max(1.0), ..survey })
    }

    /// For a probe that is too large to keep.
    pub(super) fn uncached_data(&self, inputs: &InputSpec) -> Outcome<Rc<TestData>> {
        self.oracle.answer(inputs, &self.listed_rms.borrow()).map(Rc::new)
    }

    /// A [`Fault::Kernel`] from here is the reference's.
    pub(super) fn try_data(&self, inputs: &InputSpec) -> Outcome<Rc<TestData>> {
        let mut resident = self.resident.borrow_mut();
        let known =
            resident.iter().position(|known| known.inputs == *inputs).and_then(|at| resident.remove(at));
        // PyTorch and others need the card too, so data that merely saves time keeps to half of it. Listed cases
        // take far longer to draw than probes, and get a little more.
        let is_over = |resident: &VecDeque<Rc<TestData>>| {
            let room =
                self.oracle.room() / 4 * if resident.iter().any(|held| held.inputs.hidden) { 2 } else { 3 };
            resident.iter().map(|held| TestData::footprint(&held.inputs.instance)).sum::<usize>()
                > room.saturating_sub(TestData::peak_bytes(&inputs.instance))
        };
        while is_over(&resident) || resident.len() * inputs.instance.tensors.len() > RESIDENT_TENSORS {
            // Probes come round in a cycle, so dropping the newest keeps some of them resident.
            let newest_probe = resident.iter().rposition(|held| held.inputs.hidden);
            resident.remove(newest_probe.unwrap_or(0));
        }
        let data = match known {
            Some(known) => known,
            None if inputs.hidden => Rc::new(self.oracle.answer(inputs, &self.listed_rms.borrow())?),
            None => Rc::new(self.oracle.answer(inputs, &[])?),
        };
        if !inputs.hidden {
            let mut scales = self.listed_rms.borrow_mut();
            scales.resize(inputs.instance.tensors.len(), 0.0);
            data.outputs
                .iter()
                .for_each(|output| scales[output.index] = scales[output.index].max(output.rms));
        }
        resident.push_back(data.clone());
        Ok(data)
    }

    /// Sets apart a failure of the reference that leaves this process usable. A crash on a GPU needs a new runner.
    pub(crate) fn survived<T>(&self, outcome: Outcome<T>) -> Outcome<Result<T, Rejection>> {
        match outcome {
            Err(Fault::Kernel(rejection))
                if rejection.verdict != Verdict::Crashed || self.context.emulated() =>
            {
                self.context.host.watch(None);
                Ok(Err(rejection))
            }
            outcome => outcome.map(Ok),
        }
    }

    /// For a listed case, which the reference has been seen to answer.
    pub(crate) fn data(&self, case: &LoadedCase) -> Outcome<Rc<TestData>> {
        self.try_data(&case.inputs).map_err(blame_reference)
    }

    pub(crate) fn workspace<'a>(
        &'a self,
        program: &dyn Launchable,
        data: &'a TestData,
        layout: Layout,
    ) -> Outcome<Workspace<'a>> {
        let (instance, stage) = (&data.inputs.instance, data.inputs.stage(Subject::Candidate));
        self.context.host.using(program.tuned(instance));
        Workspace::new(&self.oracle.helpers, program, instance, buffers(&data.start), layout, stage)
    }

    /// With as many copies as the case's way of timing takes.
    pub(crate) fn timed_workspace<'a>(
        &'a self,
        program: &dyn Launchable,
        data: &'a TestData,
    ) -> Outcome<Workspace<'a>> {
        let (instance, one) = (&data.inputs.instance, || self.workspace(program, data, Layout::USUAL));
        let calls = match instance.timing {
            Timing::Events => 1,
            Timing::Graph => (self.oracle.room() / 2 / Self::needs(program, instance)?).clamp(2, GRAPH_CALLS),
        };
        Ok(one()?.rotating((1..calls).map(|_| one()).collect::<Outcome<_>>()?))
    }

    /// Runs a candidate once, with its passes apart if it has two, and checks everything that it did.
    pub(crate) fn trial(&self, program: &Program, data: &TestData, layout: Layout, how: &str) -> Outcome<()> {
        if !self.task.problem.has_gradient() {
            return self.trial_in_one_call(program, data, layout, how);
        }
        let (mut forward, mut backward) =
            (self.workspace(program, data, layout)?, self.workspace(program, data, layout)?);
        forward.stage.place += how;
        backward.stage.place += how;
        forward.run_passes_apart(program, &backward)?;
        self.verify(data, &backward)
    }

    /// The same for anything that can be launched, whose passes need not come apart.
    pub(crate) fn trial_in_one_call(
        &self,
        program: &dyn Launchable,
        data: &TestData,
        layout: Layout,
        how: &str,
    ) -> Outcome<()> {
        let mut workspace = self.workspace(program, data, layout)?;
        workspace.stage.place += how;
        self.context.watched(workspace.stage.clone(), |device| device.run(&workspace.call))?;
        self.verify(data, &workspace)
    }

    /// Checks what the workspace's last call left behind.
    pub(crate) fn verify(&self, data: &TestData, workspace: &Workspace) -> Outcome<()> {
        self.verify_outputs(data, &workspace.outputs()?, &workspace.stage, Some(workspace.layout.poison))?;
        let chosen = fresh_seed() as usize % workspace.copies.len().max(1);
        workspace.copies.get(chosen).map_or(Ok(()), |copy| self.verify(data, copy))
    }

    /// `poison` is what an element that was never written holds.
    pub(super) fn verify_outputs(
        &self,
        data: &TestData,
        outputs: &Outputs,
        stage: &Stage,
        poison: Option<u8>,
    ) -> Outcome<()> {
        let instance = &data.inputs.instance;
        self.oracle.helpers.settle(instance, &buffers(&data.start), outputs, stage)?;
        for expected in &data.outputs {
            let (Some(got), tensor) =
                (outputs[expected.index].as_ref().map(|held| held.buffer), &instance.tensors[expected.index])
            else {
                continue;
            };
            if !self.accepts(data, expected, got)? {
                let tolerance = &expected.room.borrow().tolerance;
                let check = OutputCheck { tensor, want: expected.values.buffer, tolerance };
                let poison = poison.filter(|_| tensor.data.is_none());
                let form = if self.task.problem.canonical.is_some() { "in canonical form, " } else { "" };
                let reason = format!("{form}{}", check.explain(&*self.context.device, got, poison)?);
                return Err(Fault::kernel(Verdict::Wrong, reason).at(&stage.place));
            }
        }
        Ok(())
    }

    pub(super) fn accepts(&self, data: &TestData, expected: &Expected, got: Buffer) -> Outcome<bool> {
        let (device, tensor) = (&*self.context.device, &data.inputs.instance.tensors[expected.index]);
        let mut accepted = expected.accepted.borrow_mut();
        if let Some(earlier) = &*accepted
            && device.first_difference(got, earlier.buffer)?.is_none()
        {
            return Ok(true);
        }
        let (want, mut room) = (expected.values.buffer, expected.room.borrow_mut());
        while !(OutputCheck { tensor, want, tolerance: &room.tolerance }).accepts(device, got)? {
            match self.oracle.widen(data, expected, &mut room) {
                Ok(true) => {}
                // A reference that cannot take moved inputs earns the kernel no room.
                Ok(false) | Err(Fault::Kernel(Rejection { verdict: Verdict::Wrong, .. })) => {
                    return Ok(false);
                }
                Err(fault) => return Err(fault),
            }
        }
        let copy = accepted.take().map_or_else(|| Allocation::new(&self.context.device, got.bytes), Ok)?;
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
