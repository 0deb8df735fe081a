//! Times copies between the host and the card.

use cudarc::driver::sys;

use super::Cuda;
use super::driver::running;
use super::events::Event;
use crate::device::{Device, Placement};
use crate::spec::Outcome;

/// Large enough to fill the bus, so a longer transfer takes proportionally longer.
const LONGEST_BYTES: usize = 64 << 20;
const ROUNDS: usize = 3;

impl Cuda {
    pub(super) fn measure_transfer(&self, bytes: usize) -> Outcome<[f64; 2]> {
        let part = bytes.clamp(1, LONGEST_BYTES);
        let (buffer, mut host) = (self.allocate(part, Placement::Anywhere)?, std::ptr::null_mut());
        let time = |copy: &dyn Fn() -> sys::CUresult| -> Outcome<f64> {
            let (start, end, mut least) = (Event::new()?, Event::new()?, f64::MAX);
            for _ in 0..ROUNDS {
                start.record(self.stream)?;
                running(copy(), "time a transfer")?;
                end.record(self.stream)?;
                self.wait()?;
                least = least.min(end.millis_since(&start)?);
            }
            Ok(least * bytes as f64 / part as f64)
        };
        // SAFETY: both sides hold `part` bytes until the copies have ended. Fetching comes first, so no
        // uninitialized memory is read.
        let times = unsafe {
            running(sys::cuMemHostAlloc(&mut host, part, 0), "pin host memory").and_then(|()| {
                let down = time(&|| sys::cuMemcpyDtoHAsync_v2(host, buffer.address, part, self.stream));
                let up = time(&|| sys::cuMemcpyHtoDAsync_v2(buffer.address, host, part, self.stream));
                sys::cuMemFreeHost(host);
                Ok([up?, down?])
            })
        };
        self.release(buffer);
        times
    }
}
