//! Figures of a large tensor's rows, worked out on the card, which spares its download.

use super::Cuda;
use crate::device::{Buffer, Device, FloatRows, Placement, Reset, RowSquares};
use crate::spec::{DType, Outcome};

const LEAST_ELEMENTS: usize = 1 << 20;
/// The most elements of a row that one warp takes.
const PART: usize = 1 << 13;
/// In the order that `own_kernels.cu` numbers them.
const TYPES: [DType; 4] = [DType::Float32, DType::Float64, DType::Float16, DType::Bfloat16];
const ROW_SQUARES: usize = 3;
const ALL_CLOSE: usize = 4;

pub(super) struct LargeRows<'a> {
    card: &'a Cuda,
    type_number: usize,
    count: usize,
    length: usize,
}

impl Cuda {
    pub(super) fn large_rows(
        &self,
        buffer: Buffer,
        FloatRows { dtype, length }: FloatRows,
    ) -> Option<LargeRows<'_>> {
        let (type_number, elements) =
            (TYPES.iter().position(|each| *each == dtype)?, buffer.bytes / dtype.size());
        (elements >= LEAST_ELEMENTS).then(|| LargeRows {
            card: self,
            type_number,
            count: elements / length,
            length,
        })
    }
}

impl LargeRows<'_> {
    pub(super) fn squares(&self, a: Buffer, b: Option<Buffer>) -> Outcome<RowSquares> {
        let parts = self.length.div_ceil(PART);
        self.with_figures(self.count * parts, |sums| {
            let non_finite =
                self.counted(ROW_SQUARES, [a.address, b.map_or(0, |b| b.address), sums.address, 0])?;
            let sums = DType::Float64.decode(&self.card.contents(sums)?);
            Ok(RowSquares { sums: sums.chunks(parts).map(|row| row.iter().sum()).collect(), non_finite })
        })
    }

    pub(super) fn all_close(&self, [got, want]: [Buffer; 2], atol: &[f64], rtol: f64) -> Outcome<bool> {
        self.with_figures(self.count, |limits| {
            self.card.write(limits, &Vec::from_iter(atol.iter().flat_map(|each| each.to_le_bytes())))?;
            Ok(self.counted(ALL_CLOSE, [got.address, want.address, limits.address, rtol.to_bits()])? == 0)
        })
    }

    fn with_figures<T>(&self, count: usize, work: impl FnOnce(Buffer) -> Outcome<T>) -> Outcome<T> {
        let figures = self.card.allocate(count * size_of::<f64>(), Placement::Anywhere)?;
        let result = work(figures);
        self.card.release(figures);
        result
    }

    /// Runs the kernel, and returns how many elements it counted.
    fn counted(&self, kernel: usize, own: [u64; 4]) -> Outcome<usize> {
        let (card, mut found) = (self.card, [0; 8]);
        let answer = card.own_kernels()?.answer;
        card.reset(Reset::Fill { buffer: answer, byte: 0 })?;
        let shape = [self.type_number, self.count, self.length, PART].map(|value| value as u64);
        card.own_launch(kernel, 0, &[&own[..], &shape, &[answer.address]].concat())?.enqueue(card.stream)?;
        card.read(answer, &mut found)?;
        Ok(u64::from_le_bytes(found) as usize)
    }
}
