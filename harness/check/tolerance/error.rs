//! One figure for how far an output is from the reference's.

use ndarray::Zip;

use super::bounds::{smallest, ulp};
use super::rows::Rows;
use crate::device::{Buffer, Device};
use crate::exec::scan;
use crate::spec::{Outcome, Precision, Tensor};

/// Each element's error counts as a share of its own size or its row's, whichever is greater. So a few
/// huge values hide nothing, and neither does a value that happens to be near zero.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Errors {
    squares: f64,
    /// Elements that are finite in both, in rows that are not all zero.
    pub(crate) count: usize,
}

impl Errors {
    /// `sizes` has the root mean square of each row of `want`.
    pub(crate) fn add(
        &mut self,
        device: &dyn Device,
        tensor: &Tensor,
        [got, want]: [Buffer; 2],
        sizes: &Rows,
    ) -> Outcome<()> {
        let dtype = tensor.dtype;
        let least_normal = smallest(dtype) / ulp(dtype, Precision::Full);
        let piece = |first, [got, want]: [&[u8]; 2]| {
            let (got, want, mut part) = (dtype.decode(got), dtype.decode(want), Self::default());
            for (_, size, [got, want]) in sizes.cut(first, [&got, &want]).filter(|(_, size, _)| *size > 0.0) {
                Zip::from(got).and(want).for_each(|got, want| {
                    let error = (got - want) / want.abs().max(size).max(least_normal);
                    if error.is_finite() {
                        (part.squares, part.count) = (part.squares + error * error, part.count + 1);
                    }
                });
            }
            part
        };
        scan(device, [got, want], dtype, piece, |part| {
            (self.squares, self.count) = (self.squares + part.squares, self.count + part.count)
        })
    }

    pub(crate) fn rms(self) -> f64 {
        (self.squares / self.count.max(1) as f64).sqrt()
    }
}
