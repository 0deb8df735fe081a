//! What a probe does to a tensor's values after they are drawn.

mod rows;

use crate::spec::{DType, Data, Tensor};
use crate::support::random::unit_at;
use rows::{Place, nearly_constant, tied};

/// Each depends on a seed and an element's place alone, so a tensor can be changed in pieces.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Change {
    Scale(f64),
    /// Shifts the values so that the mean of their fill lands here.
    Offset(f64),
    Constant(f64),
    /// One element, at this fraction of the way through, is set to `height`.
    Spike {
        place: f64,
        height: f64,
    },
    /// Much of each row, but never all, as a filter or a mask leaves logits.
    Filtered(Special),
    /// One element in most rows.
    Lone(Special),
    /// The elements from each start up to its end.
    Spans([(usize, usize); SPANS], Special),
    /// Zeros of both signs at scattered places, which in every other row tie for the greatest value.
    SignedZeros,
    /// The greatest value is -0.0.
    NoneAboveZero,
    /// Few levels, so that the greatest and the least repeat.
    Ties,
    /// Some rows hold the least value of the fill, or zero for floats, and some the greatest.
    EmptyRows,
    /// Every element holds the least value of a fill of whole numbers.
    AllLeast,
    /// This much under the greatest.
    AllGreatest(f64),
    NearlyConstant,
    HugeChannel,
    /// Under the -10,000 that often stands for minus infinity, and still well apart.
    FarBelow,
    /// Each index of an axis gets a power of two, up to this many octaves either way. Two tensors
    /// with the same `seed` and opposite `octaves` get inverse factors.
    Magnitudes {
        axis: usize,
        octaves: i32,
        seed: u64,
    },
    /// The first and the last element, and some between.
    Marker(f64),
    /// With no sign, so that rounding errors that lean one way add up.
    Positive,
    /// Log-normal, so that a few terms make most of a sum.
    HeavyTailed,
    /// Each matrix is the identity, so that a product shows the other operand's elements one by one.
    Identity,
}

pub(crate) const SPANS: usize = 8;

/// A value that no fill gives.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Special {
    Nan,
    Infinity,
    MinusInfinity,
    /// Finite, to tell what an infinity does as a limit from what it does by accident.
    Large,
    MinusLarge,
}

impl Special {
    fn value(self, dtype: DType) -> f64 {
        let large = if has_wide_range(dtype) { 1e15 } else { 3e4 };
        match self {
            Self::Nan => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::MinusInfinity => f64::NEG_INFINITY,
            Self::Large => large,
            Self::MinusLarge => -large,
        }
    }
}

/// Whether its exponent has at least the eight bits of float32's.
pub(crate) fn has_wide_range(dtype: DType) -> bool {
    matches!(dtype, DType::Float64 | DType::Float32 | DType::Bfloat16)
}

/// The least and the greatest value of a fill of whole numbers, if an `f64` holds both.
pub(crate) fn whole_range(data: &Data) -> Option<(f64, f64)> {
    match *data {
        Data::Integers { lo, hi } if lo.unsigned_abs().max(hi.unsigned_abs()) < 1 << 53 => {
            Some((lo as f64, (hi - 1) as f64))
        }
        Data::Bernoulli(chance) if chance > 0.0 && chance < 1.0 => Some((0.0, 1.0)),
        _ => None,
    }
}

/// A fill's mean and standard deviation.
fn moments(data: &Data) -> (f64, f64) {
    let even = |lo: f64, hi: f64| (lo.midpoint(hi), (hi - lo) / 12f64.sqrt());
    let (mean, std) = match *data {
        Data::Normal { mean, std } => (mean, std),
        Data::Uniform { lo, hi } => even(lo, hi),
        Data::Integers { lo, hi } => even(lo as f64, hi as f64),
        _ => (0.0, 1.0),
    };
    (mean, if std > 0.0 { std } else { 1.0 })
}

pub(super) fn spike_index(place: f64, total: usize) -> usize {
    ((place * total as f64) as usize).min(total - 1)
}

impl Change {
    /// `values` are the tensor's elements from `first` on.
    pub(super) fn apply(self, tensor: &Tensor, data: &Data, seed: u64, values: &mut [f64], first: usize) {
        let (dtype, total, (mean, std)) = (tensor.dtype, tensor.elements(), moments(data));
        let whole = whole_range(data).filter(|_| !dtype.is_float() || matches!(data, Data::Bernoulli(_)));
        let columns = match (self, &tensor.shape[..]) {
            // A list of lengths, or a mask of keys, is emptied in stretches.
            (Self::EmptyRows, [_]) => total.div_ceil(8),
            (_, shape) => shape.last().copied().unwrap_or(1),
        };
        let each = |values: &mut [f64], new: &dyn Fn(f64, &Place) -> f64| {
            for (value, index) in values.iter_mut().zip(first..) {
                *value = new(
                    *value,
                    &Place { index, row: index / columns, column: index % columns, columns, seed },
                );
            }
        };
        let set = |values: &mut [f64], to: f64, chosen: &dyn Fn(&Place) -> bool| {
            each(values, &|value, place| if chosen(place) { to } else { value })
        };
        match self {
            Self::Scale(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Self::Offset(centre) => {
                let mean = if matches!(data, Data::Integers { .. }) { 0.0 } else { mean };
                values.iter_mut().for_each(|value| *value += centre - mean);
            }
            Self::Constant(value) => values.fill(value),
            Self::Spike { place, height } => {
                if let Some(value) =
                    spike_index(place, total).checked_sub(first).and_then(|at| values.get_mut(at))
                {
                    *value = height;
                }
            }
            Self::Filtered(special) => set(values, special.value(dtype), &Place::is_filtered),
            Self::Lone(special) => set(values, special.value(dtype), &Place::is_lone),
            Self::Spans(spans, special) => set(values, special.value(dtype), &|place| {
                spans.iter().any(|(start, end)| (*start..*end).contains(&place.index))
            }),
            Self::SignedZeros => each(values, &|value, place| match place.chance() {
                ..0.25 => -0.0,
                0.75.. => 0.0,
                _ if place.row % 2 == 0 => -value.abs(),
                _ => value,
            }),
            Self::NoneAboveZero => {
                each(values, &|value, place| if place.is_chosen() { -0.0 } else { -value.abs() })
            }
            Self::Ties => match whole {
                Some((least, most)) => each(values, &|_, place| {
                    (least + (most - least) * (4.0 * place.chance()).floor() / 3.0).round()
                }),
                None => each(values, &|value, place| tied(value, mean, std, place)),
            },
            Self::EmptyRows => each(values, &|value, place| match (place.row % 4, whole) {
                (0, _) => whole.map_or(0.0, |(least, _)| least),
                (1, Some((_, most))) => most,
                (2, _) if 4 * place.column < 3 * (columns - 1) => whole.map_or(0.0, |(least, _)| least),
                _ => value,
            }),
            Self::AllLeast => whole.into_iter().for_each(|(least, _)| values.fill(least)),
            Self::AllGreatest(less) => {
                whole.into_iter().for_each(|(least, most)| values.fill(least.max(most - less)))
            }
            Self::NearlyConstant => each(values, &|_, place| nearly_constant(dtype, place)),
            Self::HugeChannel => {
                let channel = (unit_at(seed, u64::MAX) * columns as f64) as usize;
                let height = if dtype == DType::Float8E4m3 { 256.0 } else { 4096.0 };
                each(values, &|value, place| match place.column == channel {
                    true => height * (1.0 + (value - mean) / std / 16.0),
                    false => value,
                });
            }
            Self::FarBelow => {
                let depth = if has_wide_range(dtype) { 131_072.0 } else { 16_384.0 };
                values.iter_mut().for_each(|value| *value = depth * ((*value - mean) / std / 32.0 - 1.0));
            }
            Self::Magnitudes { axis, octaves, seed } => {
                let inner: usize = tensor.shape[axis + 1..].iter().product();
                each(values, &|value, place| {
                    let along = place.index / inner % tensor.shape[axis];
                    value * ((2.0 * unit_at(seed, along as u64) - 1.0) * f64::from(octaves)).round().exp2()
                });
            }
            Self::Marker(marker) => {
                set(values, marker, &|place| [0, total - 1].contains(&place.index) || place.chance() < 0.2)
            }
            Self::Identity => {
                let rows = tensor.shape.iter().rev().nth(1).copied().unwrap_or(1);
                each(values, &|_, place| f64::from(place.row % rows == place.column));
            }
            Self::Positive => values.iter_mut().for_each(|value| *value = value.abs()),
            Self::HeavyTailed => values
                .iter_mut()
                .for_each(|value| *value = std * (3.0 * (*value - mean) / std).clamp(-15.0, 15.0).exp()),
        }
    }
}

#[cfg(test)]
mod tests;
