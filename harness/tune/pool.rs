//! Compiles on every core while the GPU measures.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use crate::lang::{Image, Unit};
use crate::spec::Outcome;

/// Gives up at the time limit, or at its own if that comes first.
pub(crate) type CompileFn = Arc<dyn Fn(&Unit, Duration) -> Outcome<Image> + Send + Sync>;

/// An image for each unit of a point.
pub(super) type Compiled = (usize, Outcome<Vec<Image>>);

pub(super) struct CompilePool {
    compile: CompileFn,
    width: usize,
    running: usize,
    sender: Sender<Compiled>,
    receiver: Receiver<Compiled>,
}

impl CompilePool {
    pub(super) fn new(compile: CompileFn, width: usize) -> Self {
        let (sender, receiver) = channel();
        Self { compile, width, running: 0, sender, receiver }
    }

    pub(super) fn has_room(&self) -> bool {
        self.running < self.width
    }

    pub(super) fn submit(&mut self, point: usize, units: Vec<Unit>, limit: Duration) {
        let (compile, sender) = (self.compile.clone(), self.sender.clone());
        self.running += 1;
        // The search may be over by the time that this ends, and then nobody listens.
        std::thread::spawn(move || {
            sender.send((point, units.iter().map(|unit| compile(unit, limit)).collect())).is_ok()
        });
    }

    /// Whatever has finished. With `wait`, at least one, unless nothing is running.
    pub(super) fn finished(&mut self, wait: bool) -> Vec<Compiled> {
        let first = (wait && self.running > 0).then(|| self.receiver.recv().ok()).flatten();
        let done: Vec<Compiled> = first.into_iter().chain(self.receiver.try_iter()).collect();
        self.running -= done.len();
        done
    }
}
