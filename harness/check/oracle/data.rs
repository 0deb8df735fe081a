//! One set of inputs on the device, with the outputs that the oracle gave for them.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use crate::check::tolerance::{Rows, Tolerance};
use crate::exec::{Allocation, InputSpec};
use crate::spec::{Instance, Tensor};

pub(crate) struct TestData {
    pub(crate) inputs: InputSpec,
    pub(crate) start: Vec<Option<Allocation>>,
    pub(crate) outputs: Vec<Expected>,
    /// The share of expected values that are NaN or infinite.
    pub(crate) non_finite_share: f64,
}

pub(crate) struct Expected {
    /// Of the tensor, in the instance.
    pub(crate) index: usize,
    pub(crate) values: Rc<Allocation>,
    pub(crate) rms: f64,
    pub(crate) tolerance: Tolerance,
    /// The tolerance with room for the problem's own conditioning. It costs more runs of the
    /// oracle, so it is worked out only when an output misses the plain one.
    pub(crate) conditioned: OnceCell<Tolerance>,
    /// An output that passed. Most kernels repeat theirs bit for bit, which needs no download to see.
    pub(crate) accepted: RefCell<Option<Allocation>>,
}

impl TestData {
    /// This, a workspace, a second one for the oracle, and the images of strided tensors.
    pub(crate) fn peak_bytes(instance: &Instance) -> usize {
        let strided = instance.tensors.iter().filter(|tensor| tensor.strides.is_some());
        Self::footprint(instance) + 2 * instance.bytes() + strided.map(Tensor::span_bytes).sum::<usize>()
    }

    /// Device memory that it holds, at most.
    pub(crate) fn footprint(instance: &Instance) -> usize {
        let copies = |output: bool, filled: bool| 2 * usize::from(output) + usize::from(filled);
        instance
            .tensors
            .iter()
            .map(|tensor| tensor.bytes() * copies(tensor.output, tensor.data.is_some()))
            .sum()
    }
}

impl Expected {
    pub(crate) fn new(index: usize, values: Rc<Allocation>, rms: &Rows, tolerance: Tolerance) -> Self {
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
