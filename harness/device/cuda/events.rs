//! CUDA events, for timing.

use anyhow::Context;
use cudarc::driver::sys;

use super::driver::running;
use crate::spec::Outcome;

type ElapsedTime = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;

pub(super) struct Event(sys::CUevent);

impl Event {
    pub(super) fn new() -> Outcome<Self> {
        let mut event = std::ptr::null_mut();
        // SAFETY: a context is current, and `event` outlives the call.
        running(unsafe { sys::cuEventCreate(&mut event, 0) }, "create an event")?;
        Ok(Self(event))
    }

    pub(super) fn record(&self, stream: sys::CUstream) -> Outcome<()> {
        // SAFETY: the event and the stream are alive.
        running(unsafe { sys::cuEventRecord(self.0, stream) }, "record an event")
    }

    /// Both events must have happened.
    pub(super) fn millis_since(&self, start: &Self) -> Outcome<f64> {
        let mut millis = 0.0;
        // SAFETY: the symbol has this type in every driver. It is looked up by hand because cudarc's
        // CUDA 13 bindings name only the `_v2` form, which drivers before 12.8 lack.
        let result = unsafe {
            let elapsed = sys::culib().get::<ElapsedTime>(b"cuEventElapsedTime\0");
            elapsed.context("the driver has no cuEventElapsedTime")?(&mut millis, start.0, self.0)
        };
        running(result, "read an event")?;
        Ok(millis.into())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is this value's own.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}
