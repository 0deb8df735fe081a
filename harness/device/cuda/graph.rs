//! Captures a call and its rotation as one CUDA graph, so that neither the host nor events come between them.

use cudarc::driver::sys;

use super::Cuda;
use super::driver::{requested, running};
use crate::device::Call;
use crate::spec::Outcome;

pub(super) struct Graph(sys::CUgraphExec);

impl Cuda {
    pub(super) fn capture(&self, call: &Call) -> Outcome<Graph> {
        let calls = || [call].into_iter().chain(&call.rotation);
        let launches = calls().map(|call| self.prepare_all(call)).collect::<Outcome<Vec<_>>>()?;
        // Loading code and opening cuBLAS cannot happen during a capture, so the call is first made plainly.
        call.resets.iter().try_for_each(|&reset| crate::device::Device::reset(self, reset))?;
        self.enqueue_span(call, &launches[0])?;
        let (mut graph, mut executable) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the stream lasts as long as `self`, the pointers are to locals, and the capture ends on every path.
        unsafe {
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            running(sys::cuStreamBeginCapture_v2(self.stream, mode), "capture a graph")?;
            let queued =
                calls().zip(&launches).try_for_each(|(call, launches)| self.enqueue_span(call, launches));
            let ended = sys::cuStreamEndCapture(self.stream, &mut graph);
            let made = queued.and_then(|()| requested(ended, "the graph")).and_then(|()| {
                requested(sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0), "the graph")
            });
            if !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            let graph = made.map(|()| Graph(executable))?;
            running(sys::cuGraphUpload(graph.0, self.stream), "upload a graph").map(|()| graph)
        }
    }
}

impl Graph {
    pub(super) fn enqueue(&self, stream: sys::CUstream) -> Outcome<()> {
        // SAFETY: the graph and the stream are alive.
        running(unsafe { sys::cuGraphLaunch(self.0, stream) }, "launch a graph")
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is this value's own, and the driver waits for any launch of it.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
