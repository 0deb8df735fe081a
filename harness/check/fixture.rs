//! One set of inputs on the device, with the outputs that the oracle gave for them.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use super::fill::{Change, generate, generate_periodic};
use super::kit::Kit;
use super::memory::Allocation;
use super::rig::REFERENCE_PATIENCE;
use super::tolerance::{Rows, Tolerance};
use super::{Stage, Subject};
use crate::device::Buffer;
use crate::spec::Instance;
use crate::verdict::Outcome;

/// Everything that decides a fixture's contents.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Recipe {
    /// Where a failure happened, in words.
    pub(crate) place: String,
    pub(crate) instance: Instance,
    /// For each tensor.
    pub(super) draws: Vec<Draw>,
    pub(super) hidden: bool,
    /// Whether random values may repeat, which spares the host from drawing billions of them.
    pub(super) periodic: bool,
    /// How many times the usual time limit a call may take.
    pub(super) patience: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Draw {
    pub(super) seed: u64,
    pub(super) change: Option<Change>,
}

impl Recipe {
    pub(super) fn new(place: String, instance: Instance, seed: u64) -> Self {
        let draws = vec![Draw { seed, change: None }; instance.tensors.len()];
        Self { place, instance, draws, hidden: false, periodic: false, patience: 1.0 }
    }

    pub(crate) fn stage(&self, subject: Subject) -> Stage {
        Stage { subject, place: self.place.clone(), patience: self.patience }
    }

    /// For the workload's own code. A reference is slow on purpose.
    pub(super) fn reference_stage(&self) -> Stage {
        match self.hidden {
            true => self.stage(Subject::ReferenceOnProbe(self.place.clone())),
            false => Stage { patience: REFERENCE_PATIENCE * self.patience, ..self.stage(Subject::Reference) },
        }
    }

    /// Each tensor's starting values.
    pub(super) fn generate(&self, kit: &Kit) -> Outcome<Vec<Option<Allocation>>> {
        let (rig, mut start) = (&kit.rig, Vec::new());
        for (tensor, draw) in self.instance.tensors.iter().zip(&self.draws) {
            start.push(match &tensor.data {
                None => None,
                Some(data) => {
                    let allocation = Allocation::new(&rig.device, tensor.bytes())?;
                    match self.periodic {
                        true => generate_periodic(rig, allocation.buffer, tensor, data, draw.seed)?,
                        false => generate(rig, allocation.buffer, tensor, data, draw.seed, draw.change)?,
                    }
                    Some(allocation)
                }
            });
        }
        kit.set_up(&self.instance, &buffers(&start), &self.reference_stage())?;
        Ok(start)
    }
}

pub(super) fn buffers(allocations: &[Option<Allocation>]) -> Vec<Option<Buffer>> {
    allocations.iter().map(|held| held.as_ref().map(|allocation| allocation.buffer)).collect()
}

pub(crate) struct Fixture {
    pub(crate) recipe: Recipe,
    pub(super) start: Vec<Option<Allocation>>,
    pub(super) outputs: Vec<Expected>,
    /// The share of expected values that are NaN or infinite.
    pub(super) non_finite_share: f64,
}

pub(super) struct Expected {
    /// Of the tensor, in the instance.
    pub(super) index: usize,
    pub(super) values: Rc<Allocation>,
    pub(super) rms: f64,
    pub(super) tolerance: Tolerance,
    /// The tolerance with room for the problem's own conditioning. It costs more runs of the
    /// oracle, so it is worked out only when an output misses the plain one.
    pub(super) conditioned: OnceCell<Tolerance>,
    /// An output that passed. Most kernels repeat theirs bit for bit, which needs no download to see.
    pub(super) accepted: RefCell<Option<Allocation>>,
}

impl Fixture {
    /// Device memory that a fixture holds, at most.
    pub(super) fn footprint(instance: &Instance) -> usize {
        let copies = |output: bool, filled: bool| 2 * usize::from(output) + usize::from(filled);
        instance
            .tensors
            .iter()
            .map(|tensor| tensor.bytes() * copies(tensor.output, tensor.data.is_some()))
            .sum()
    }
}

impl Expected {
    pub(super) fn new(index: usize, values: Rc<Allocation>, rms: &Rows, tolerance: Tolerance) -> Self {
        Self {
            index,
            values,
            rms: rms.overall(),
            tolerance,
            conditioned: OnceCell::new(),
            accepted: RefCell::default(),
        }
    }
}
