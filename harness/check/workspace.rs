//! The memory that one kernel is given for one case, and what must hold of it afterwards.

use std::rc::Rc;

use super::memory::Allocation;
use super::mismatch::coordinates;
use super::{Contender, Rig};
use crate::device::{Buffer, Call, Placement, Reset};
use crate::spec::Instance;
use crate::verdict::{Fault, Outcome, Verdict};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    /// `None` gives buffers of their exact size with no guards, for a sanitizer to watch.
    pub(crate) placement: Option<Placement>,
    /// What outputs, scratch and guard bands start as.
    pub(crate) poison: u8,
}

impl Layout {
    /// All ones is NaN in every float type.
    pub(crate) const USUAL: Self = Self { placement: Some(Placement::Anywhere), poison: 0xFF };
    /// Large and positive in every type, for code that `fmaxf` or a comparison shields from NaN.
    pub(crate) const OTHER_POISON: Self = Self { poison: 0x7B, ..Self::USUAL };

    pub(crate) fn at(self, placement: Placement) -> Self {
        Self { placement: Some(placement), ..self }
    }

    fn allocate(self, rig: &Rig, bytes: usize) -> Outcome<Rc<Allocation>> {
        let allocation = match self.placement {
            Some(placement) => Allocation::guarded(&rig.device, bytes, placement)?,
            None => Allocation::new(&rig.device, bytes)?,
        };
        allocation.paint_guards(self.poison)?;
        Ok(Rc::new(allocation))
    }
}

/// An allocation with its name and element size.
type Named = (String, usize, Rc<Allocation>);

pub(crate) struct Workspace<'a> {
    rig: &'a Rig,
    instance: &'a Instance,
    /// Each tensor's starting values, which no kernel is given.
    start: Vec<Option<Buffer>>,
    /// The tensors and then the scratch.
    memory: Vec<Named>,
    pub(super) layout: Layout,
    /// Restores in-out tensors and poisons outputs and scratch every time, timed or not, so that no
    /// call can use what an earlier one left.
    pub(crate) call: Call,
}

impl<'a> Workspace<'a> {
    pub(super) fn new(
        rig: &'a Rig,
        program: &dyn Contender,
        instance: &'a Instance,
        start: Vec<Option<Buffer>>,
        layout: Layout,
    ) -> Outcome<Self> {
        let mut memory = Vec::new();
        for (tensor, start) in instance.tensors.iter().zip(&start) {
            let allocation = layout.allocate(rig, tensor.bytes())?;
            if let Some(from) = start.filter(|_| !tensor.output) {
                rig.device.reset(Reset::Copy { to: allocation.buffer, from })?;
            }
            memory.push((tensor.name.clone(), tensor.dtype.size(), allocation));
        }
        Self::around(rig, program, instance, start, memory, layout)
    }

    /// A workspace for another program over the very same tensors.
    pub(crate) fn shared_with(&self, program: &dyn Contender) -> Outcome<Self> {
        let tensors = self.memory[..self.instance.tensors.len()].to_vec();
        Self::around(self.rig, program, self.instance, self.start.clone(), tensors, self.layout)
    }

    /// Adds the program's scratch to the tensors' memory, and binds its call.
    fn around(
        rig: &'a Rig,
        program: &dyn Contender,
        instance: &'a Instance,
        start: Vec<Option<Buffer>>,
        mut memory: Vec<Named>,
        layout: Layout,
    ) -> Outcome<Self> {
        for scratch in program.scratch(instance)? {
            let allocation = layout.allocate(rig, scratch.bytes).map_err(|fault| match fault {
                Fault::OutOfMemory(_) => Fault::kernel(
                    Verdict::CompileError,
                    format!(
                        "scratch `{}` needs {} bytes, more than the device has free",
                        scratch.name, scratch.bytes
                    ),
                ),
                fault => fault,
            })?;
            memory.push((scratch.name.clone(), scratch.dtype.size(), allocation));
        }
        let buffers: Vec<Buffer> = memory.iter().map(|(.., allocation)| allocation.buffer).collect();
        let written = buffers
            .iter()
            .enumerate()
            .filter(|(index, _)| instance.tensors.get(*index).is_none_or(|tensor| tensor.output));
        let reset = |(index, &buffer): (usize, &Buffer)| match start.get(index).copied().flatten() {
            Some(from) => Reset::Copy { to: buffer, from },
            None => Reset::Fill { buffer, byte: layout.poison },
        };
        let call = Call { resets: written.map(reset).collect(), ..program.bind(instance, &buffers)? };
        Ok(Self { rig, instance, start, memory, layout, call })
    }

    pub(super) fn tensor(&self, index: usize) -> Buffer {
        self.memory[index].2.buffer
    }

    /// Keeps the outputs and frees the rest.
    pub(super) fn into_outputs(self) -> Vec<Option<Rc<Allocation>>> {
        self.memory
            .into_iter()
            .zip(&self.instance.tensors)
            .map(|((.., allocation), tensor)| tensor.output.then_some(allocation))
            .collect()
    }

    /// Guard bands are whole, and inputs are as they were.
    pub(super) fn check_untouched(&self) -> Outcome<()> {
        let wrong = |reason: String| Err(Fault::kernel(Verdict::Wrong, reason));
        for (name, size, allocation) in &self.memory {
            if let Some(offset) = allocation.breach(self.layout.poison)? {
                let (index, count) = (offset.div_euclid(*size as i64), allocation.buffer.bytes / size);
                return wrong(format!(
                    "the kernel wrote outside `{name}`: to element {index}, and it has {count}"
                ));
            }
        }
        for (index, tensor) in self.instance.tensors.iter().enumerate().filter(|(_, tensor)| !tensor.output) {
            let Some(start) = self.start[index] else { continue };
            if let Some(offset) = self.rig.device.first_difference(self.tensor(index), start)? {
                let place = coordinates(&tensor.shape, offset / tensor.dtype.size());
                return wrong(format!(
                    "the kernel changed its input `{0}`, first at {0}{place}; use scratch for working space",
                    tensor.name
                ));
            }
        }
        Ok(())
    }
}
