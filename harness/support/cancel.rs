//! A request to stop, shared between a signal handler and everything that waits.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Debug, Clone, Default)]
pub struct Cancel {
    own: Arc<AtomicBool>,
    inherited: Vec<Arc<AtomicBool>>,
}

impl Cancel {
    /// For a part of the work, which can also be cancelled by itself.
    pub fn child(&self) -> Self {
        Self { own: Arc::default(), inherited: self.flags().cloned().collect() }
    }

    fn flags(&self) -> impl Iterator<Item = &Arc<AtomicBool>> {
        self.inherited.iter().chain([&self.own])
    }

    pub fn request(&self) {
        self.own.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.flags().any(|flag| flag.load(Ordering::Relaxed)) { Err(Cancelled) } else { Ok(()) }
    }
}

/// The error of any wait that was cancelled.
#[derive(Debug)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Cancelled {}
