//! The home of one worker, which the runs of a batch take turns at.

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};

use kopt_harness::worker::Worker;

pub(crate) struct WorkerSlot {
    /// Absent while it is lent out. The worker is absent until someone starts it.
    vacancy: Mutex<Option<Option<Worker>>>,
    vacated: Condvar,
    /// When someone first asks for a worker, and when the first one answers.
    pub(super) asked: OnceLock<()>,
    pub(super) served: OnceLock<()>,
}

/// Dropping it hands the worker back.
pub(super) struct Lease {
    station: Arc<WorkerSlot>,
    pub worker: Option<Worker>,
}

impl WorkerSlot {
    pub(crate) fn new() -> Arc<Self> {
        let (vacated, asked, served) = Default::default();
        Arc::new(Self { vacancy: Mutex::new(Some(None)), vacated, asked, served })
    }

    pub(crate) fn has_served(&self) -> bool {
        self.served.get().is_some()
    }

    /// Whether its first worker has yet to answer, as in a scheduler's queue.
    pub(crate) fn is_queued(&self) -> bool {
        self.asked.get().is_some() && !self.has_served()
    }

    /// Ends the worker, which frees a scheduler's allocation for others.
    pub(crate) fn close(self: &Arc<Self>) {
        self.lease().worker = None;
    }

    pub(super) fn lease(self: &Arc<Self>) -> Lease {
        let vacancy = self.vacancy.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.vacated.wait_while(vacancy, |vacancy| vacancy.is_none());
        Lease {
            station: self.clone(),
            worker: waited.unwrap_or_else(PoisonError::into_inner).take().flatten(),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.station.vacancy.lock().unwrap_or_else(PoisonError::into_inner) = Some(self.worker.take());
        self.station.vacated.notify_one();
    }
}
