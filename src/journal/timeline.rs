//! When things happened in a run, in model calls and in seconds.

use super::event::{Event, Stamp};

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
    /// On checks and sweeps.
    pub device_seconds: f64,
    /// Each change of the best candidate.
    pub bests: Vec<(Moment, usize)>,
}

impl Timeline {
    /// `is_repeat` is for a candidate that was evaluated before, whose findings may be those of the earlier sweep.
    pub(super) fn advance(&mut self, event: &Event, stamp: Option<Stamp>, is_repeat: bool) {
        match event {
            Event::Replied { .. } => self.now.replies += 1,
            Event::Evaluated { result, .. } => {
                let sweep =
                    result.findings.as_ref().filter(|_| !is_repeat).map_or(0.0, |found| found.seconds);
                self.device_seconds +=
                    result.evaluation.check_seconds.total + result.evaluation.probe_seconds.total + sweep;
            }
            _ => {}
        }
        if let Some(Stamp { unix, running }) = stamp {
            (self.unix, self.now.seconds) = (Some(unix), running.max(self.now.seconds));
        }
    }

    pub(super) fn note_best(&mut self, candidate: usize) {
        if self.bests.last().is_none_or(|(_, last)| *last != candidate) {
            self.bests.push((self.now, candidate));
        }
    }
}
