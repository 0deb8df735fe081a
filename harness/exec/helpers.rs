//! The kernels that serve a workload and are never judged: its set-up, its canonical form, and strides.
//!
//! Inputs and expected outputs are dense. Only the memory that a judged kernel gets has strides.

use std::rc::Rc;

use super::context::{DeviceContext, Helper, Stage};
use super::launchable::Launchable;
use super::memory::Allocation;
use super::program::Program;
use crate::device::{Buffer, Reset};
use crate::lang::Unit;
use crate::spec::{Instance, Limits, Number, Outcome, Problem, Tensor, Timing};

const RESTRIDE: &str = "void restride(const uint8_t* from, uint8_t* to, int size, int spread, long count, \
    long e0, long e1, long e2, long e3, long e4, long e5, long s0, long s1, long s2, long s3, long s4, long s5)";
const TRIM: &str = "void trim(const uint8_t* from, uint8_t* to, long rows, long row)";
const RANK: usize = 6;

/// An allocation for each output tensor.
pub(crate) type Outputs = Vec<Option<Rc<Allocation>>>;

pub(crate) struct HelperKernels {
    pub(crate) context: DeviceContext,
    setup: Option<Program>,
    canonical: Option<Program>,
    restride: Program,
    trim: Program,
}

impl HelperKernels {
    pub(crate) fn new(context: &DeviceContext, problem: &Problem) -> Outcome<Self> {
        let program = |source: &String| Program::new(context, source, &problem.signature, Limits::default());
        Ok(Self {
            context: context.clone(),
            setup: problem.setup.as_ref().map(program).transpose()?,
            canonical: problem.canonical.as_ref().map(program).transpose()?,
            restride: Program::new(
                context,
                include_str!("strided.cu"),
                &RESTRIDE.parse()?,
                Limits::default(),
            )?,
            trim: Program::new(context, include_str!("trim.cu"), &TRIM.parse()?, Limits::default())?,
        })
    }

    /// What has been compiled so far.
    pub(crate) fn units(&self) -> Vec<Unit> {
        self.setup.iter().chain([&self.restride]).flat_map(Program::units).collect()
    }

    /// The tensors that the set-up kernel's launches name.
    pub(crate) fn set_up_with<'a>(&self, instance: &'a Instance) -> Outcome<Vec<&'a Tensor>> {
        let resolved = self.setup.as_ref().map(|setup| setup.resolve(instance)).transpose()?;
        let given: Vec<&String> = resolved
            .iter()
            .flat_map(|plan| plan.all_launches())
            .flat_map(|launch| launch.buffers())
            .collect();
        Ok(instance.tensors.iter().filter(|tensor| given.contains(&&tensor.name)).collect())
    }

    /// The set-up kernel may write every tensor that has a fill. Files have their structure already, so it
    /// does not run where it would be given one.
    pub(super) fn set_up(&self, instance: &Instance, start: &[Option<Buffer>], stage: &Stage) -> Outcome<()> {
        let Some(setup) = &self.setup else { return Ok(()) };
        let stage = stage.of_helper(Helper::Setup);
        if self
            .set_up_with(instance)
            .map_err(|fault| self.context.blame(&stage, fault))?
            .iter()
            .any(|tensor| tensor.is_file())
        {
            return Ok(());
        }
        let filled = instance.tensors.iter().filter(|tensor| tensor.data.is_some());
        let tensors = filled.map(|tensor| Tensor { output: true, ..tensor.clone() }).collect();
        let instance = Instance { tensors, ..instance.clone() };
        self.run(setup, &instance, start.iter().flatten().copied().collect(), Some(stage))
    }

    /// Clears what lies past each output's valid length.
    pub(crate) fn trim(
        &self,
        instance: &Instance,
        start: &[Option<Buffer>],
        outputs: &Outputs,
    ) -> Outcome<()> {
        let (device, buffers) = (&self.context.device, current(start, outputs));
        for (tensor, buffer) in
            instance.tensors.iter().zip(&buffers).filter(|(tensor, _)| tensor.elements() > 0)
        {
            let mut all = instance.tensors.iter().zip(&buffers);
            let Some((counter, counts)) =
                all.find(|(other, _)| Some(&other.name) == tensor.valid_length.as_ref())
            else {
                continue;
            };
            let bytes = device.contents(*counts)?;
            let row = buffer.bytes / counter.elements().max(1);
            let valid = |count: f64| {
                ((count as usize).saturating_mul(tensor.dtype.size()).min(row) as u64).to_le_bytes()
            };
            let lengths = Allocation::new(device, 8 * counter.elements())?;
            device.write(
                lengths.buffer,
                &Vec::from_iter(counter.dtype.decode(&bytes).into_iter().flat_map(valid)),
            )?;
            self.run_own(
                &self.trim,
                tensor,
                [lengths.buffer, *buffer],
                vec![("rows".into(), counter.elements()), ("row".into(), row)],
            )?;
        }
        Ok(())
    }

    /// Puts outputs into the form in which they are compared.
    pub(crate) fn settle(
        &self,
        instance: &Instance,
        start: &[Option<Buffer>],
        outputs: &Outputs,
        stage: &Stage,
    ) -> Outcome<()> {
        self.trim(instance, start, outputs)?;
        let Some(canonical) = &self.canonical else { return Ok(()) };
        self.run(canonical, instance, current(start, outputs), Some(stage.of_helper(Helper::Canonical)))
    }

    /// The tensor with its strides, and with `poison` in the gaps.
    pub(crate) fn spread(&self, tensor: &Tensor, dense: Buffer, poison: u8) -> Outcome<Rc<Allocation>> {
        let strided = Allocation::new(&self.context.device, tensor.span_bytes())?;
        self.context.device.reset(Reset::Fill { buffer: strided.buffer, byte: poison })?;
        self.restride(tensor, [dense, strided.buffer], true).map(|()| Rc::new(strided))
    }

    pub(crate) fn gather(&self, tensor: &Tensor, strided: Buffer) -> Outcome<Rc<Allocation>> {
        let dense = Allocation::new(&self.context.device, tensor.bytes())?;
        self.restride(tensor, [strided, dense.buffer], false).map(|()| Rc::new(dense))
    }

    fn restride(&self, tensor: &Tensor, from_and_to: [Buffer; 2], spread: bool) -> Outcome<()> {
        let mut values = vec![
            ("size".into(), tensor.dtype.size()),
            ("spread".into(), spread.into()),
            ("count".into(), tensor.elements()),
        ];
        for (letter, list) in [("e", &tensor.shape), ("s", tensor.strides.as_ref().unwrap_or(&tensor.shape))]
        {
            let innermost_first = list.iter().rev().copied().chain(std::iter::repeat(1));
            values.extend((0..RANK).map(|axis| format!("{letter}{axis}")).zip(innermost_first));
        }
        self.run_own(&self.restride, tensor, from_and_to, values)
    }

    /// One of kopt's kernels, which take `from`, `to` and integers.
    fn run_own(
        &self,
        program: &Program,
        tensor: &Tensor,
        from_and_to: [Buffer; 2],
        values: Vec<(String, usize)>,
    ) -> Outcome<()> {
        let instance = Instance {
            scalars: values.into_iter().map(|(name, value)| (name, Number::Int(value as i128))).collect(),
            tensors: ["from", "to"]
                .map(|name| Tensor { name: name.into(), output: name == "to", ..tensor.clone() })
                .into(),
            stated_bytes: None,
            timing: Timing::Events,
        };
        self.run(program, &instance, from_and_to.into(), None)
    }

    /// With a `stage`, the kernel is the user's, and is watched.
    fn run(
        &self,
        program: &Program,
        instance: &Instance,
        mut buffers: Vec<Buffer>,
        stage: Option<Stage>,
    ) -> Outcome<()> {
        let mut held = Vec::new();
        let mut bind = || {
            for scratch in program.scratch(instance)? {
                held.push(Allocation::new(&self.context.device, scratch.bytes)?);
            }
            buffers.extend(held.iter().map(|scratch| scratch.buffer));
            program.bind(instance, &buffers)
        };
        let Some(stage) = stage else { return self.context.device.run(&bind()?) };
        let call = bind().map_err(|fault| self.context.blame(&stage, fault))?;
        self.context.watched(stage, |device| device.run(&call))
    }
}

/// Each tensor as it is after a call.
fn current(start: &[Option<Buffer>], outputs: &Outputs) -> Vec<Buffer> {
    let either = |(start, output): (&Option<Buffer>, &Option<Rc<Allocation>>)| {
        output.as_ref().map(|held| held.buffer).or(*start)
    };
    start.iter().zip(outputs).filter_map(either).collect()
}
