//! When things happened in a run, in model calls and in seconds.

use serde::{Deserialize, Serialize};

use super::Event;

/// When a line of the journal was written.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub unix: u64,
    /// How long kopt has had the run open, over all resumes.
    pub running: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Moment {
    pub replies: usize,
    pub seconds: f64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline {
    pub now: Moment,
    /// Of the last stamp.
    pub unix: Option<u64>,
    /// Whether some evaluation has no stamp. It then counts only its own checking and tuning.
    pub estimated: bool,
    /// On checks and sweeps.
    pub device_seconds: f64,
    /// Each change of the best candidate.
    pub reigns: Vec<(Moment, usize)>,
}

impl Timeline {
    /// `is_repeat` is for a candidate that was evaluated before, whose findings may be those of the earlier sweep.
    pub(super) fn advance(&mut self, event: &Event, stamp: Option<Stamp>, is_repeat: bool) {
        match event {
            Event::Replied { .. } => self.now.replies += 1,
            Event::Evaluated { result, .. } => {
                let sweep =
                    result.findings.as_ref().filter(|_| !is_repeat).map_or(0.0, |found| found.seconds);
                let spent =
                    result.evaluation.check_seconds.total + result.evaluation.probe_seconds.total + sweep;
                self.device_seconds += spent;
                if stamp.is_none() {
                    self.now.seconds += spent;
                    self.estimated = true;
                }
            }
            _ => {}
        }
        if let Some(Stamp { unix, running }) = stamp {
            (self.unix, self.now.seconds) = (Some(unix), running.max(self.now.seconds));
        }
    }

    pub(super) fn crown(&mut self, candidate: usize) {
        if self.reigns.last().is_none_or(|(_, holder)| *holder != candidate) {
            self.reigns.push((self.now, candidate));
        }
    }
}
