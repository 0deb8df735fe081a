//! Where one worker lives. The runs of a batch take turns at it.

use std::sync::{Arc, OnceLock};

use kopt_harness::support::cancel::CancellationToken;
use kopt_harness::worker::Worker;
use tokio::sync::Mutex;

use crate::settings::WorkerAddress;

pub(crate) struct WorkerSlot {
    pub address: WorkerAddress,
    /// Stops the work of this slot alone.
    pub cancel: CancellationToken,
    /// Absent until someone starts it.
    pub(super) worker: Arc<Mutex<Option<Worker>>>,
    /// Set when someone first asks for a worker, and when the first one answers.
    pub(super) asked: OnceLock<()>,
    pub(super) served: OnceLock<()>,
}

impl WorkerSlot {
    pub(crate) fn new(address: WorkerAddress, cancel: &CancellationToken) -> Arc<Self> {
        let (worker, asked, served) = Default::default();
        Arc::new(Self { address, cancel: cancel.child_token(), worker, asked, served })
    }

    pub(crate) fn has_served(&self) -> bool {
        self.served.get().is_some()
    }

    /// Whether a command's first worker has yet to answer, as in a scheduler's queue.
    pub(super) fn is_queued(&self) -> bool {
        self.address.command.is_some() && self.asked.get().is_some() && !self.has_served()
    }
}
