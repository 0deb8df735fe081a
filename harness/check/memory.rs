//! Device memory that frees itself, and walks over it that never hold a whole tensor on the host.

use std::rc::Rc;

use rayon::prelude::*;

use crate::device::{Buffer, Device, Placement, Reset};
use crate::spec::DType;
use crate::verdict::Outcome;

/// Elements in the unit of parallel work. Random streams are cut at the same places, so changing
/// this changes what a recorded seed means.
pub(super) const PIECE: usize = 1 << 14;
/// Elements moved to or from the host at once.
const CHUNK: usize = 256 * PIECE;
const GUARD_BYTES: usize = 16 << 10;

pub(super) struct Allocation {
    device: Rc<dyn Device>,
    whole: Buffer,
    pub(super) buffer: Buffer,
}

impl Allocation {
    pub(super) fn new(device: &Rc<dyn Device>, bytes: usize) -> Outcome<Self> {
        Self::padded(device, [0, bytes, 0], Placement::Anywhere)
    }

    /// With guard bands on each side that does not face unmapped memory.
    pub(super) fn guarded(device: &Rc<dyn Device>, bytes: usize, placement: Placement) -> Outcome<Self> {
        let parts = match placement {
            Placement::Anywhere => [GUARD_BYTES, bytes, GUARD_BYTES],
            Placement::BeforeUnmapped => [GUARD_BYTES, bytes, bytes.next_multiple_of(16) - bytes],
            Placement::AfterUnmapped => [0, bytes, GUARD_BYTES],
        };
        Self::padded(device, parts, placement)
    }

    fn padded(
        device: &Rc<dyn Device>,
        [before, bytes, after]: [usize; 3],
        placement: Placement,
    ) -> Outcome<Self> {
        let whole = device.allocate(before + bytes + after, placement)?;
        Ok(Self { device: device.clone(), whole, buffer: whole.slice(before, bytes) })
    }

    fn guards(&self) -> [Buffer; 2] {
        let start = (self.buffer.address - self.whole.address) as usize;
        let end = start + self.buffer.bytes;
        [self.whole.slice(0, start), self.whole.slice(end, self.whole.bytes - end)]
    }

    pub(super) fn paint_guards(&self, byte: u8) -> Outcome<()> {
        self.guards().into_iter().try_for_each(|buffer| self.device.reset(Reset::Fill { buffer, byte }))
    }

    /// The offset from the buffer's start of the first guard byte that is no longer `byte`.
    pub(super) fn breach(&self, byte: u8) -> Outcome<Option<i64>> {
        for guard in self.guards().into_iter().filter(|guard| guard.bytes > 0) {
            let mut bytes = vec![0; guard.bytes];
            self.device.read(guard, &mut bytes)?;
            if let Some(at) = bytes.iter().position(|found| *found != byte) {
                return Ok(Some((guard.address + at as u64).wrapping_sub(self.buffer.address) as i64));
            }
        }
        Ok(None)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.device.release(self.whole);
    }
}

/// Each chunk's first element, and its part of the buffer.
pub(super) fn chunks(buffer: Buffer, dtype: DType) -> impl Iterator<Item = (usize, Buffer)> {
    let step = CHUNK * dtype.size();
    (0..buffer.bytes)
        .step_by(step)
        .map(move |at| (at / dtype.size(), buffer.slice(at, step.min(buffer.bytes - at))))
}

/// Maps matching pieces of equal buffers in parallel, given each piece's first element. The results
/// go to `gather` in order, until it returns false.
pub(super) fn scan<const N: usize, T: Send>(
    device: &dyn Device,
    buffers: [Buffer; N],
    dtype: DType,
    map: impl Fn(usize, [&[u8]; N]) -> T + Sync,
    mut gather: impl FnMut(T) -> bool,
) -> Outcome<()> {
    let (size, mut held) = (dtype.size(), [const { Vec::new() }; N]);
    for (first, chunk) in chunks(buffers[0], dtype) {
        for (bytes, buffer) in held.iter_mut().zip(buffers) {
            bytes.resize(chunk.bytes, 0);
            device.read(buffer.slice(first * size, chunk.bytes), bytes)?;
        }
        let piece = |at: usize| {
            map(
                first + at / size,
                held.each_ref().map(|bytes| &bytes[at..chunk.bytes.min(at + PIECE * size)]),
            )
        };
        let results: Vec<T> = (0..chunk.bytes).into_par_iter().step_by(PIECE * size).map(piece).collect();
        if !results.into_iter().all(&mut gather) {
            break;
        }
    }
    Ok(())
}
