//! How far an output may be from the reference's.
//!
//! By default `atol` is `rtol` times the root mean square of the expected row. It follows the
//! output's own size, so zeros never pass for small values.

use super::spread::Spread;
use crate::device::{Buffer, Device};
use crate::exec::{Change, InputSpec, scan};
use crate::spec::{DType, Outcome, Precision, Tensor};

/// A shorter row says too little about its scale, so the whole tensor counts as one.
pub(crate) const SHORTEST_ROW: usize = 32;
/// The most that a probe's values add to a tolerance, as a share of the output.
const MOST_SLACK: f64 = 0.01;
/// The least value that rounds to infinity in half.
const HALF_OVERFLOW: f64 = 65520.0;

/// The narrow types get two units in the last place, or one for fp8. float32 gets room for long
/// sums in any order, but not for TF32, whose error in a product is about 4e-4.
pub fn default_rtol(dtype: DType, precision: Precision) -> f64 {
    let own: f64 = match dtype {
        DType::Float64 => 1e-10,
        DType::Float32 => 1e-4,
        DType::Float16 => 2e-3,
        DType::Bfloat16 => 1.6e-2,
        DType::Float8E4m3 => 0.125,
        DType::Float8E5m2 => 0.25,
        _ => return 0.0,
    };
    // Rounded operands leave errors of about one ulp of the row's scale, and five times that at worst.
    own.max(5.0 * precision_ulp(precision))
}

fn precision_ulp(precision: Precision) -> f64 {
    match precision {
        Precision::Full => 0.0,
        Precision::Tf32 | Precision::Fp16 => ulp(DType::Float16, Precision::Full),
        Precision::Bf16 => ulp(DType::Bfloat16, Precision::Full),
    }
}

/// The relative spacing of a float type's values, or of the user's precision if that is coarser.
pub(crate) fn ulp(dtype: DType, precision: Precision) -> f64 {
    let bits = match dtype {
        DType::Float64 => 52,
        DType::Float32 => 23,
        DType::Float16 => 10,
        DType::Bfloat16 => 7,
        DType::Float8E4m3 => 3,
        _ => 2,
    };
    0.5f64.powi(bits).max(precision_ulp(precision))
}

/// Below this a value may be flushed or rounded to zero.
fn smallest(dtype: DType) -> f64 {
    match dtype {
        DType::Float64 => f64::MIN_POSITIVE,
        DType::Float32 | DType::Bfloat16 => f32::MIN_POSITIVE.into(),
        DType::Float16 => 0.5f64.powi(24),
        DType::Float8E4m3 => 0.5f64.powi(9),
        DType::Float8E5m2 => 0.5f64.powi(16),
        _ => 0.0,
    }
}

/// One figure for each row of a tensor.
#[derive(Debug, Clone)]
pub(crate) struct Rows {
    pub(crate) length: usize,
    pub(crate) values: Vec<f64>,
}

impl Rows {
    /// Splits `count` elements from `first` at row ends: each part's row, and its range within them.
    pub(crate) fn parts(
        length: usize,
        first: usize,
        count: usize,
    ) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        let rows = first / length..(first + count).div_ceil(length);
        rows.map(move |row| {
            (row, (row * length).saturating_sub(first)..((row + 1) * length - first).min(count))
        })
    }

    /// The root mean square of each row of `a`, or of `a - b`. NaN and infinities count as zero.
    pub(crate) fn rms(device: &dyn Device, tensor: &Tensor, a: Buffer, b: Option<Buffer>) -> Outcome<Self> {
        Ok(Self::census(device, tensor, a, b)?.0)
    }

    /// The same, with how many values are NaN or infinite.
    pub(crate) fn census(
        device: &dyn Device,
        tensor: &Tensor,
        a: Buffer,
        b: Option<Buffer>,
    ) -> Outcome<(Self, usize)> {
        let length = tensor
            .shape
            .last()
            .copied()
            .filter(|last| *last >= SHORTEST_ROW)
            .unwrap_or(tensor.elements().max(1));
        let (mut sums, mut non_finite) = (vec![0.0; tensor.elements().div_ceil(length)], 0);
        let squares = |first: usize, values: Vec<f64>| -> (Vec<(usize, f64)>, usize) {
            let sum = |part: &[f64]| {
                part.iter().map(|value| value * value).filter(|square| square.is_finite()).sum()
            };
            let parts = Self::parts(length, first, values.len()).map(|(row, part)| (row, sum(&values[part])));
            (parts.collect(), values.iter().filter(|value| !value.is_finite()).count())
        };
        let gather = |(parts, count): (Vec<(usize, f64)>, usize)| {
            parts.into_iter().for_each(|(row, sum)| sums[row] += sum);
            non_finite += count;
            true
        };
        let dtype = tensor.dtype;
        let difference = |a: &[u8], b: &[u8]| {
            dtype.decode(a).into_iter().zip(dtype.decode(b)).map(|(a, b)| a - b).collect()
        };
        match b {
            None => scan(device, [a], dtype, |first, [a]| squares(first, dtype.decode(a)), gather)?,
            Some(b) => scan(device, [a, b], dtype, |first, [a, b]| squares(first, difference(a, b)), gather)?,
        }
        let root = |sum: f64| if sum.is_finite() { (sum / length as f64).sqrt() } else { 0.0 };
        Ok((Self { length, values: sums.into_iter().map(root).collect() }, non_finite))
    }

    /// The root mean square of the rows' figures.
    pub(crate) fn overall(&self) -> f64 {
        (self.values.iter().map(|value| value * value).sum::<f64>() / self.values.len().max(1) as f64).sqrt()
    }

    /// Raises each row to at least `factor` times the same row of `floor`.
    pub(crate) fn raise(&mut self, floor: &Self, factor: f64) {
        self.values
            .iter_mut()
            .zip(&floor.values)
            .for_each(|(value, floor)| *value = value.max(factor * floor));
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Tolerance {
    pub(crate) rtol: f64,
    pub(crate) atol: Rows,
    /// The size that an infinite result is taken to have. Finite only where a probe may have pushed
    /// honest results to the edge of their type.
    overflow: f64,
    /// How many elements may miss, and by how much, where a probe is ill-conditioned.
    pub(crate) outliers: Option<Spread>,
}

impl Tolerance {
    pub(crate) fn new(tensor: &Tensor, precision: Precision, mut rms: Rows) -> Self {
        let rtol = tensor.rtol.unwrap_or_else(|| default_rtol(tensor.dtype, precision));
        let atol = |rms: f64| tensor.atol.unwrap_or((rtol * rms).max(smallest(tensor.dtype)));
        rms.values.iter_mut().for_each(|value| *value = atol(*value));
        Self { rtol, atol: rms, overflow: f64::INFINITY, outliers: None }
    }

    /// Allows for values that the user never chose. `rms` is the size of the probe's float output,
    /// and `listed` its greatest size in a listed case.
    pub(crate) fn fit_to_probe(&mut self, tensor: &Tensor, inputs: &InputSpec, rms: f64, listed: f64) {
        if self.rtol == 0.0 && tensor.atol.is_none_or(|atol| atol == 0.0) {
            return;
        }
        if tensor.dtype == DType::Float16 {
            self.overflow = HALF_OVERFLOW;
        }
        let change = inputs.draws.iter().find_map(|draw| draw.change);
        // Narrow types are computed in float32.
        let arithmetic =
            ulp(if tensor.dtype.size() < 4 { DType::Float32 } else { tensor.dtype }, Precision::Full);
        let floor = match (tensor.atol, change) {
            // The user chose `atol` for outputs of the listed size.
            (Some(atol), _) if listed > 0.0 => {
                self.rtol += change.map_or(0.0, |_| (atol / listed).min(MOST_SLACK));
                atol * rms / listed
            }
            // Terms that cancel exactly in the reference leave it no size of its own.
            (None, _) if rms == 0.0 => self.rtol * listed,
            // Terms such as the 1 in `exp(x) - 1` do not shrink with the input, nor do their errors.
            (None, Some(Change::Scale(factor))) if factor.abs() < 1.0 => {
                (16.0 * arithmetic * listed).min(MOST_SLACK * rms)
            }
            _ => 0.0,
        };
        self.atol.values.iter_mut().for_each(|atol| *atol = atol.max(floor));
        if let Some(Change::Constant(_)) = change {
            // Equal terms all round the same way, so the error grows with their number, not its root.
            let extents = inputs.instance.tensors.iter().flat_map(|tensor| &tensor.shape);
            let terms = extents.max().map_or(1.0, |terms| *terms as f64);
            self.rtol = self.rtol.max((terms * arithmetic / 2.0).min(MOST_SLACK));
        }
    }

    /// NaN and infinities pass only where the reference has the same.
    pub(crate) fn passes(&self, got: f64, want: f64, atol: f64) -> bool {
        if want.is_finite() {
            let got = if got.is_infinite() { self.overflow.copysign(got) } else { got };
            got.is_finite() && (got - want).abs() <= atol + self.rtol * want.abs()
        } else {
            got == want || (got.is_nan() && want.is_nan())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn non_finite_values_must_match_exactly() {
        let atol = Rows { length: 1, values: vec![] };
        let tolerance = Tolerance { rtol: 1.0, atol, overflow: f64::INFINITY, outliers: None };
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        let cases = [
            (nan, 1.0, false),
            (inf, 1.0, false),
            (1.0, inf, false),
            (-inf, inf, false),
            (1.0, nan, false),
            (nan, nan, true),
            (inf, inf, true),
        ];
        for (got, want, passes) in cases {
            assert_eq!(tolerance.passes(got, want, f64::MAX), passes, "{got} for {want}");
        }
    }

    #[test]
    fn pieces_split_at_row_ends() {
        assert_eq!(Rows::parts(10, 17, 15).collect::<Vec<_>>(), [(1, 0..3), (2, 3..13), (3, 13..15)]);
    }
}
