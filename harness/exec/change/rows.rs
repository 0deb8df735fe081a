//! The patterns that the rows of a changed tensor take.

use crate::spec::DType;
use crate::support::random::unit_at;

/// An element's place. Rows take turns at a change's patterns, and the first gets the harshest.
pub(super) struct Place {
    pub(super) index: usize,
    pub(super) row: usize,
    pub(super) column: usize,
    pub(super) columns: usize,
    pub(super) seed: u64,
}

impl Place {
    /// From 0 to 1.
    pub(super) fn chance(&self) -> f64 {
        unit_at(self.seed, self.index as u64)
    }

    /// The same throughout a row.
    fn row_chance(&self) -> f64 {
        unit_at(!self.seed, self.row as u64)
    }

    /// True in one random column of each row.
    pub(super) fn is_chosen(&self) -> bool {
        self.column == (self.row_chance() * self.columns as f64) as usize
    }

    pub(super) fn is_filtered(&self) -> bool {
        let run = ((0.5 + 0.45 * self.row_chance()) * self.columns as f64) as usize;
        match self.row % 4 {
            0 => !self.is_chosen() && (self.column == 0 || self.chance() < 0.9),
            1 => self.column < run,
            2 => self.column >= self.columns - run,
            _ => !self.is_chosen() && self.chance() < 0.1,
        }
    }

    pub(super) fn is_lone(&self) -> bool {
        match self.row % 4 {
            0 => self.is_chosen(),
            1 => self.column == 0,
            2 => self.column == self.columns - 1,
            _ => false,
        }
    }
}

/// Even rows have many ties for the greatest and the least, and odd rows about three. The step is a power of
/// two, so that sums of such values are exact and tie exactly too.
pub(super) fn tied(value: f64, mean: f64, std: f64, place: &Place) -> f64 {
    let step = (std / 4.0).log2().floor().exp2();
    let level = |sigmas: f64| ((mean + std * sigmas) / step).round() * step;
    let (sigmas, few) = ((value - mean) / std, 3.0 / place.columns as f64);
    match place.row % 2 {
        0 => level(sigmas.clamp(-1.5, 1.5)),
        _ if place.chance() < few => level(1.5),
        _ if place.chance() > 1.0 - few => level(-1.5),
        _ => level(sigmas.clamp(-1.0, 1.0)),
    }
}

/// A row's variance is under float32's rounding of its mean square. A few values, one or none are a step lower.
pub(super) fn nearly_constant(dtype: DType, place: &Place) -> f64 {
    let step = match dtype {
        DType::Bfloat16 => 2.0,
        DType::Float8E4m3 | DType::Float8E5m2 => 64.0,
        _ => 0.25,
    };
    let is_lower = match place.row % 4 {
        0 | 2 => place.is_chosen() || place.chance() < 0.03,
        1 => place.is_chosen(),
        _ => false,
    };
    ((260.0 + 180.0 * place.row_chance()) / step).floor() * step - if is_lower { step } else { 0.0 }
}
