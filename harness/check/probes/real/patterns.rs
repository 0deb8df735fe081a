//! Which tensors get which changes, for each kind of value.

use super::super::prober::Prober;
use super::super::variants::{LARGE, OFFSET};
use super::open::open_to;
use super::{Pattern, Reach, markers};
use crate::exec::{Change, Special, whole_range};
use crate::spec::{DType, Instance, Outcome, Tensor, ValueKind};

pub(super) struct Patterns<'a> {
    pub(super) instance: &'a Instance,
    reach: Reach,
    /// Those of the set-up kernel, which may get only values like their fill's.
    structured: Vec<&'a Tensor>,
    found: Vec<Pattern>,
}

impl<'a> Patterns<'a> {
    pub(super) fn floats(&self, kind: ValueKind, reach: Reach) -> Vec<(usize, &'a Tensor)> {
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

    pub(super) fn add(&mut self, kind: ValueKind, what: String, changes: Vec<(usize, Change)>) {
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
                (format!("`{name}` all at the greatest value of its fill"), Change::AllGreatest(0.0)),
                (format!("`{name}` all one under the greatest value of its fill"), Change::AllGreatest(1.0)),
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
        all.each(
            NonFinite,
            Reach::LargestTensor,
            "stretches of -inf",
            Change::Filtered(Special::MinusInfinity),
        );
    }
    all.found.extend(markers::patterns(prober, instance, &all.structured));
    if reach == Reach::OnePerKind {
        all.found.sort_by_key(|pattern| pattern.kind);
        all.found.dedup_by_key(|pattern| pattern.kind);
    }
    Ok(all.found)
}
