//! Which tensors a kind of value may be put in.

use std::cmp::Reverse;

use super::bases::Reach;
use crate::spec::{Instance, Tensor, ValueKind};

/// A model has many small parameters. The largest inputs get probes of their own.
const MOST_TENSORS: usize = 12;

/// The tensors that may get this kind, with their indices, from the largest.
pub(super) fn open_to(instance: &Instance, kind: ValueKind, reach: Reach) -> Vec<(usize, &Tensor)> {
    let is_open = |tensor: &Tensor| {
        tensor.probe && tensor.data.is_some() && tensor.elements() > 0 && !tensor.skip_probes.contains(&kind)
    };
    let mut open: Vec<_> =
        instance.tensors.iter().enumerate().filter(|(_, tensor)| is_open(tensor)).collect();
    open.sort_by_key(|(_, tensor)| (!tensor.dtype.is_float(), tensor.output, Reverse(tensor.elements())));
    let mut floats = 0;
    open.retain(|(_, tensor)| {
        floats += usize::from(tensor.dtype.is_float());
        !tensor.dtype.is_float() || floats <= if reach == Reach::EveryTensor { MOST_TENSORS } else { 1 }
    });
    open
}
