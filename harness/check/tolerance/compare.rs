//! Compares an output with the reference's, on the host.

use ndarray::{ArrayView1, Zip};

use super::bounds::{Rows, Tolerance};
use super::mismatch::{Element, Mismatch};
use super::spread::Spread;
use crate::device::{Buffer, Device};
use crate::exec::scan;
use crate::spec::{Outcome, Tensor};

pub(crate) struct OutputCheck<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) want: Buffer,
    pub(crate) tolerance: &'a Tolerance,
}

impl OutputCheck<'_> {
    pub(crate) fn accepts(&self, device: &dyn Device, got: Buffer) -> Outcome<bool> {
        if device.first_difference(got, self.want)?.is_none() {
            return Ok(true);
        }
        let (tensor, tolerance) = (self.tensor, self.tolerance);
        if exact(tensor, tolerance) {
            return Ok(false);
        }
        if let Some(outliers) = &tolerance.outliers {
            let miss = |index: usize, got: f64, want: f64| {
                let atol = tolerance.atol.values[index / tolerance.atol.length];
                (!tolerance.passes(got, want, atol)).then_some(got - want)
            };
            return Ok(outliers.covers(&Spread::of(device, [got, self.want], tensor.dtype, miss)?));
        }
        let mut accepted = true;
        let piece = |first, [got, want]: [&[u8]; 2]| {
            all_pass(tolerance, first, &tensor.dtype.decode(got), &tensor.dtype.decode(want))
        };
        scan(device, [got, self.want], tensor.dtype, piece, |passed| {
            accepted = passed;
            passed
        })?;
        Ok(accepted)
    }

    /// Whether an output that held `value` everywhere would pass.
    pub(crate) fn accepts_constant(&self, device: &dyn Device, value: f64) -> Outcome<bool> {
        let (dtype, tolerance, mut accepted) = (self.tensor.dtype, self.tolerance, true);
        let piece = |first, [want]: [&[u8]; 1]| {
            all_pass(tolerance, first, &vec![value; want.len() / dtype.size()], &dtype.decode(want))
        };
        scan(device, [self.want], dtype, piece, |passed| {
            accepted = passed;
            passed
        })?;
        Ok(accepted)
    }

    /// Looks at every element, to say where and how `got` is wrong.
    pub(crate) fn explain(&self, device: &dyn Device, got: Buffer, poison: Option<u8>) -> Outcome<String> {
        let (tensor, tolerance) = (self.tensor, self.tolerance);
        let (size, exact) = (tensor.dtype.size(), exact(tensor, tolerance));
        let piece = |first: usize, [got_bytes, want_bytes]: [&[u8]; 2]| {
            let mut found = Mismatch::new(&tensor.shape);
            let values = tensor.dtype.decode(got_bytes).into_iter().zip(tensor.dtype.decode(want_bytes));
            for (at, (got, want)) in values.enumerate() {
                let (index, bytes) = (first + at, at * size..(at + 1) * size);
                let atol = tolerance.atol.values[index / tolerance.atol.length];
                if !tolerance.passes(got, want, atol)
                    || (exact && got_bytes[bytes.clone()] != want_bytes[bytes.clone()])
                {
                    let unwritten =
                        poison.is_some_and(|poison| got_bytes[bytes].iter().all(|byte| *byte == poison));
                    found.add(
                        Element { index, got, want, allowed: atol + tolerance.rtol * want.abs() },
                        unwritten,
                    );
                }
            }
            found
        };
        let mut all = Mismatch::new(&tensor.shape);
        scan(device, [got, self.want], tensor.dtype, piece, |found| {
            all.merge(&found);
            true
        })?;
        Ok(all.describe(&tensor.name))
    }
}

/// Whether bytes decide, as they must for integers too large for an `f64`.
fn exact(tensor: &Tensor, tolerance: &Tolerance) -> bool {
    !tensor.dtype.is_float() && tolerance.rtol == 0.0 && tensor.atol.is_none_or(|atol| atol == 0.0)
}

fn all_pass(tolerance: &Tolerance, first: usize, got: &[f64], want: &[f64]) -> bool {
    Rows::parts(tolerance.atol.length, first, got.len()).all(|(row, part)| {
        let atol = tolerance.atol.values[row];
        let pairs = Zip::from(ArrayView1::from(&got[part.clone()])).and(ArrayView1::from(&want[part]));
        pairs.all(|&got, &want| tolerance.passes(got, want, atol))
    })
}
