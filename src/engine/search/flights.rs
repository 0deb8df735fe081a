//! The calls that are under way on other threads, or are waiting to be tried again.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kopt_harness::support::cancel::Cancel;
use kopt_harness::worker::Update;

use super::calls::Errand;
use crate::model::Answer;

const RETRY_POLL: Duration = Duration::from_millis(50);

enum Message {
    Update(Update),
    Done(usize, Result<Answer>),
}

pub(super) struct Flights {
    calls: HashSet<usize>,
    /// When each may be tried again.
    retries: HashMap<usize, Instant>,
    failures: HashMap<usize, u32>,
    channel: (Sender<Message>, Receiver<Message>),
}

impl Flights {
    pub(super) fn new() -> Self {
        Self { calls: HashSet::new(), retries: HashMap::new(), failures: HashMap::new(), channel: channel() }
    }

    pub(super) fn has(&self, call: usize) -> bool {
        self.calls.contains(&call)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn retry(&mut self, call: usize, after: Duration) {
        self.retries.insert(call, Instant::now() + after);
        *self.failures.entry(call).or_default() += 1;
    }

    /// How many of a call's attempts have failed, or `None` if it is too soon for the next.
    pub(super) fn due(&mut self, call: usize) -> Option<u32> {
        if self.retries.get(&call).is_some_and(|due| Instant::now() < *due) {
            return None;
        }
        self.retries.remove(&call);
        Some(self.failures.get(&call).copied().unwrap_or(0))
    }

    pub(super) fn start(&mut self, call: usize, errand: Errand, cancel: &Cancel) -> Result<()> {
        let (sender, cancel) = (self.channel.0.clone(), cancel.clone());
        let work = move || {
            let ask = || errand.run_and_spool(&cancel, &|news| drop(sender.send(Message::Update(news))));
            let answer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(ask))
                .unwrap_or_else(|_| Err(anyhow!("a call failed inside kopt")));
            drop(sender.send(Message::Done(call, answer)));
        };
        std::thread::Builder::new().spawn(work).context("cannot start a thread for a call")?;
        self.calls.insert(call);
        Ok(())
    }

    /// The next call to end. With `wait`, it is `None` only if none is under way, or a retry may be due.
    pub(super) fn land(&mut self, wait: bool, say: &dyn Fn(Update)) -> Option<(usize, Result<Answer>)> {
        let (messages, deadline) = (&self.channel.1, Instant::now() + RETRY_POLL);
        while !self.calls.is_empty() || !self.retries.is_empty() {
            let message = match wait {
                false => messages.try_recv().ok(),
                true if self.retries.is_empty() => messages.recv().ok(),
                true => messages.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok(),
            };
            match message? {
                Message::Update(news) => say(news),
                Message::Done(call, answer) => {
                    self.calls.remove(&call);
                    return Some((call, answer));
                }
            }
        }
        None
    }
}
