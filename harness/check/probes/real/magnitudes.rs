//! Which axes get magnitudes mixed along them.

use super::super::narrow::lacks_range;
use super::super::prober::Prober;
use super::Reach;
use super::patterns::Patterns;
use crate::exec::{Change, has_wide_range};
use crate::spec::{Precision, Tensor, ValueKind};

/// Either way, for a type with float32's range. The largest values are then like those of the value probes.
const OCTAVES: i32 = 8;
/// The same for half, whose least normal value is 2⁻¹⁴.
const HALF_OCTAVES: i32 = 4;
/// Twelve decades in all, which no single scale fits into half.
const OCTAVES_PAST_HALF: i32 = 20;

impl Patterns<'_> {
    /// Features that are scaled up in one operand of a product and down in the other leave the product as it
    /// was, so each must be exact by itself. Then come the largest tensor's columns and rows alone.
    pub(super) fn mixed_magnitudes(&mut self, prober: &Prober) {
        let (kind, task) = (ValueKind::MixedMagnitudes, &prober.workload.task);
        let floats = self.floats(kind, Reach::EveryTensor);
        let all_wide = self
            .instance
            .tensors
            .iter()
            .all(|tensor| !tensor.dtype.is_float() || has_wide_range(tensor.dtype));
        let octaves = if all_wide && task.precision != Precision::Fp16 { OCTAVES } else { HALF_OCTAVES };
        let paired = if lacks_range(prober, &self.instance.tensors) { OCTAVES_PAST_HALF } else { octaves };
        let along = |axis, octaves| Change::Magnitudes { axis, octaves, seed: task.seed };
        let extent = |tensor: &Tensor, axis: usize| {
            task.problem.specs_of(&tensor.name).find_map(|spec| spec.shape.as_ref()?.get(axis))
        };
        let axes = floats.iter().take(3).flat_map(|(index, tensor)| {
            (0..tensor.shape.len())
                .rev()
                .filter(|axis| tensor.shape[*axis] > 1)
                .map(|axis| (*index, *tensor, axis))
        });
        let axes: Vec<_> = axes.collect();
        let pairs = axes.iter().flat_map(|a| axes.iter().filter(|b| a.0 < b.0).map(move |b| (*a, *b)));
        let mut pairs: Vec<_> = pairs
            .filter(|(a, b)| !a.1.output && !b.1.output && a.1.shape[a.2] == b.1.shape[b.2])
            .filter(|(a, b)| extent(a.1, a.2) == extent(b.1, b.2))
            .collect();
        // An axis that is summed over is in no output, and is most often the first operand's last.
        let outputs = || self.instance.tensors.iter().filter(|tensor| tensor.output);
        pairs.sort_by_key(|((_, tensor, axis), _)| {
            let is_kept = outputs().any(|output| {
                (0..output.shape.len()).any(|other| extent(output, other) == extent(tensor, *axis))
            });
            (is_kept, axis + 1 != tensor.shape.len())
        });
        for ((a, first, up), (b, second, down)) in pairs.into_iter().take(2) {
            let what = format!(
                "magnitudes mixed along axis {up} of `{}`, and their inverses along axis {down} of `{}`",
                first.name, second.name
            );
            self.add(kind, what, vec![(a, along(up, paired)), (b, along(down, -paired))]);
        }
        if let Some((index, tensor)) = floats.first() {
            for axis in (0..tensor.shape.len()).rev().take(2) {
                let what = format!("magnitudes mixed along axis {axis} of `{}`", tensor.name);
                self.add(kind, what, vec![(*index, along(axis, octaves))]);
            }
        }
    }
}
