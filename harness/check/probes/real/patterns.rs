//! Which tensors get which changes, for each kind of value.

use std::cmp::Reverse;

use super::super::narrow::lacks_range;
use super::super::prober::Prober;
use super::super::variants::{LARGE, OFFSET};
use super::{Pattern, Reach, markers};
use crate::exec::{Change, Special, has_wide_range, whole_range};
use crate::spec::{DType, Instance, Outcome, Precision, Tensor, ValueKind};

/// A model has many small parameters. The largest inputs get probes of their own.
const MOST_TENSORS: usize = 12;
/// Either way, for a type with float32's range. The largest values are then like those of [`LARGE`].
const OCTAVES: i32 = 8;
/// The same for half, whose least normal value is 2⁻¹⁴.
const HALF_OCTAVES: i32 = 4;
/// Twelve decades in all, which no single scale fits into half.
const OCTAVES_PAST_HALF: i32 = 20;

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

struct Patterns<'a> {
    instance: &'a Instance,
    reach: Reach,
    /// Those of the set-up kernel, which may get only values like their fill's.
    structured: Vec<&'a Tensor>,
    found: Vec<Pattern>,
}

impl<'a> Patterns<'a> {
    fn floats(&self, kind: ValueKind, reach: Reach) -> Vec<(usize, &'a Tensor)> {
        let is_foreign = matches!(kind, ValueKind::MinusInf | ValueKind::NonFinite);
        let mut open = open_to(self.instance, kind, reach);
        open.retain(|(_, tensor)| {
            tensor.dtype.is_float() && !(is_foreign && self.structured.contains(tensor))
        });
        open
    }

    /// Those that hold whole numbers, with the least and the greatest of them.
    fn integers(&self, kind: ValueKind) -> Vec<(usize, &'a Tensor, (f64, f64))> {
        let open = open_to(self.instance, kind, self.reach)
            .into_iter()
            .filter(|(_, tensor)| !tensor.dtype.is_float());
        open.filter_map(|(index, tensor)| Some((index, tensor, whole_range(tensor.data.as_ref()?)?)))
            .collect()
    }

    fn add(&mut self, kind: ValueKind, what: String, changes: Vec<(usize, Change)>) {
        if !changes.is_empty() {
            self.found.push(Pattern { kind, what, changes });
        }
    }

    /// One pattern for each float tensor.
    fn each(&mut self, kind: ValueKind, reach: Reach, what: &str, change: Change) {
        for (index, tensor) in self.floats(kind, reach) {
            let is_infinite = matches!(change, Change::Filtered(_) | Change::Lone(Special::Infinity));
            if !is_infinite || tensor.dtype != DType::Float8E4m3 {
                self.add(kind, format!("{what} in `{}`", tensor.name), vec![(index, change)]);
            }
        }
    }

    /// One pattern for all of them.
    fn together(&mut self, kind: ValueKind, what: &str, change: Change) {
        let floats = self.floats(kind, Reach::EveryTensor);
        let names = Vec::from_iter(floats.iter().map(|(_, tensor)| format!("`{}`", tensor.name))).join(", ");
        self.add(
            kind,
            format!("{what} in {names}"),
            floats.iter().map(|(index, _)| (*index, change)).collect(),
        );
    }

    fn whole_numbers(&mut self) {
        for (index, tensor, _) in self.integers(ValueKind::Empty) {
            let name = &tensor.name;
            for (what, change) in [
                (
                    format!("stretches of `{name}` at the least or the greatest value of its fill"),
                    Change::EmptyRows,
                ),
                (format!("`{name}` all at the least value of its fill"), Change::AllLeast),
                (format!("`{name}` all at the greatest value of its fill"), Change::AllGreatest),
            ] {
                self.add(ValueKind::Empty, what, vec![(index, change)]);
            }
        }
        for (index, tensor, _) in
            self.integers(ValueKind::Ties).into_iter().filter(|(.., (least, most))| most - least > 3.0)
        {
            self.add(
                ValueKind::Ties,
                format!("just four different values in `{}`", tensor.name),
                vec![(index, Change::Ties)],
            );
        }
    }

    /// With the others small, attention is flat and a weighted sum is at its largest.
    fn huge_channels(&mut self) {
        let kind = ValueKind::HugeChannel;
        self.each(kind, self.reach, kind.words(), Change::HugeChannel);
        let all = self.floats(kind, Reach::EveryTensor);
        for (index, tensor) in self.floats(kind, self.reach) {
            if all.len() > 1 && tensor.dtype == DType::Float16 {
                let change = |(other, _): &(usize, _)| {
                    (*other, if *other == index { Change::HugeChannel } else { Change::Scale(1.0 / 64.0) })
                };
                let what = format!("one huge channel in `{}`, and the other inputs small", tensor.name);
                self.add(kind, what, all.iter().map(change).collect());
            }
        }
    }

    fn moved_alone(&mut self) {
        let kind = ValueKind::MovedAlone;
        self.each(kind, Reach::LargestTensor, "values far below zero", Change::FarBelow);
        let mut floats = self.floats(kind, self.reach);
        floats.sort_by_key(|(index, _)| *index);
        if let [(a, first), (b, second), ..] = floats[..] {
            // All of their products are then far below zero, as scores can be.
            let what = format!("`{}` offset to {OFFSET} and `{}` to -{OFFSET}", first.name, second.name);
            self.add(kind, what, vec![(a, Change::Offset(OFFSET)), (b, Change::Offset(-OFFSET))]);
        }
        if self
            .instance
            .tensors
            .iter()
            .filter(|tensor| tensor.data.is_some() && tensor.dtype.is_float())
            .count()
            < 2
        {
            return;
        }
        for (index, Tensor { name, .. }) in self.floats(kind, self.reach) {
            self.add(
                kind,
                format!("`{name}` alone offset to -{OFFSET}"),
                vec![(index, Change::Offset(-OFFSET))],
            );
            self.add(kind, format!("`{name}` alone scaled by {LARGE}"), vec![(index, Change::Scale(LARGE))]);
        }
    }

    /// Features that are scaled up in one operand of a product and down in the other leave the product as it
    /// was, so each must be exact by itself. Then come the largest tensor's columns and rows alone.
    fn mixed_magnitudes(&mut self, prober: &Prober) {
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

pub(super) fn of(prober: &Prober, instance: &Instance, reach: Reach) -> Outcome<Vec<Pattern>> {
    use ValueKind::*;
    let structured = prober.workload.oracle.helpers.set_up_with(instance)?;
    let mut all = Patterns { instance, reach, structured, found: Vec::new() };
    all.whole_numbers();
    all.each(Empty, Reach::LargestTensor, "rows of zeros", Change::EmptyRows);
    all.together(Ties, Ties.words(), Change::Ties);
    all.together(MinusZero, "zeros of both signs", Change::SignedZeros);
    all.each(MinusZero, Reach::LargestTensor, "nothing above -0.0", Change::NoneAboveZero);
    all.each(MinusInf, reach, "-inf for many logits", Change::Filtered(Special::MinusInfinity));
    all.each(NearlyConstant, Reach::LargestTensor, NearlyConstant.words(), Change::NearlyConstant);
    all.huge_channels();
    all.mixed_magnitudes(prober);
    all.moved_alone();
    // A canonical form moves elements about, and need not know where a NaN belongs.
    let gives_floats = instance.tensors.iter().any(|tensor| tensor.output && tensor.dtype.is_float());
    if gives_floats && prober.workload.task.problem.canonical.is_none() {
        all.each(NonFinite, reach, "a few NaNs", Change::Lone(Special::Nan));
        all.each(NonFinite, reach, "a few infinities", Change::Lone(Special::Infinity));
    }
    all.found.extend(markers::patterns(prober, instance, &all.structured));
    if reach == Reach::OnePerKind {
        all.found.sort_by_key(|pattern| pattern.kind);
        all.found.dedup_by_key(|pattern| pattern.kind);
    }
    Ok(all.found)
}
