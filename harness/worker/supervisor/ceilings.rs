//! Keeps a card's ceilings for later runs, but only those that were measured while it was calm.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::health::Reading;
use crate::measure::Ceilings;
use crate::worker::cache::Cache;

/// An entry with bare ceilings is from a build that kept whatever it measured, and does not parse as this.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    OnCalmCard(Ceilings),
    /// With when they were measured. The runs that were then in the line would find the card no calmer.
    ForThoseWaiting(Ceilings, SystemTime),
}

pub(super) struct KeptCeilings(pub(super) Cache);

impl KeptCeilings {
    /// For a worker that got in line at `queued`. Ceilings that lack some units are measured again.
    pub(super) fn get(&self, queued: SystemTime) -> Option<Ceilings> {
        let kept = match self.0.get()? {
            Entry::OnCalmCard(kept) => kept,
            Entry::ForThoseWaiting(kept, at) => (queued..=SystemTime::now()).contains(&at).then_some(kept)?,
        };
        kept.special_tops.map(|_| kept)
    }

    /// `readings` were taken during the measurement. A card that could not be read does not count as calm.
    pub(super) fn offer(&self, measured: Ceilings, readings: &[Option<Reading>]) {
        let is_calm = |reading: &Option<Reading>| reading.as_ref().is_some_and(Reading::is_calm);
        if !readings.is_empty() && readings.iter().all(is_calm) {
            self.0.put(&Entry::OnCalmCard(measured));
        } else if readings.iter().flatten().all(|reading| reading.warnings().is_empty()) {
            self.0.put(&Entry::ForThoseWaiting(measured, SystemTime::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nvml_wrapper::bitmasks::device::ThrottleReasons;

    use super::*;

    const MEASURED: Ceilings = Ceilings {
        launch_ms: 0.004,
        copy_gb_per_s: 3000.0,
        float32_tflops: 60.0,
        float64_tflops: 30.0,
        tensor_tflops: Some(739.0),
        tf32_tflops: Some(370.0),
        fp8_tflops: Some(1480.0),
        int8_tops: Some(1480.0),
        integer_tops: Some(15.0),
        special_tops: Some(4.0),
        tensor_peak_tflops: None,
    };
    const CALM: Reading = Reading {
        processes: 1,
        kopts: 1,
        in_line: 1,
        draws: false,
        reasons: ThrottleReasons::empty(),
        megahertz: 1980,
        max_megahertz: 1980,
    };

    /// Whether they reach a run that waited meanwhile, and one that comes later.
    fn reach(readings: &[Option<Reading>]) -> [bool; 2] {
        let (folder, second) = (tempfile::tempdir().unwrap(), Duration::from_secs(1));
        let kept = KeptCeilings(Cache::at(folder.path().join("card.json")));
        kept.offer(MEASURED, readings);
        [SystemTime::now() - 60 * second, SystemTime::now() + second].map(|at| kept.get(at) == Some(MEASURED))
    }

    fn is_kept(readings: &[Option<Reading>]) -> bool {
        reach(readings)[1]
    }

    #[test]
    fn runs_that_waited_take_what_was_just_measured_unless_the_card_was_plainly_disturbed() {
        let capped = Reading { reasons: ThrottleReasons::SW_POWER_CAP, megahertz: 1830, ..CALM };
        assert_eq!(reach(&[Some(capped)]), [true, false]);
        assert_eq!(reach(&[Some(Reading { processes: 2, ..CALM })]), [false, false]);
    }

    #[test]
    fn one_busy_or_throttled_moment_keeps_ceilings_out_of_the_cache() {
        let capped = |megahertz| Reading { reasons: ThrottleReasons::SW_POWER_CAP, megahertz, ..CALM };
        let cases = [
            ("calm", CALM, 1, true),
            ("brushing the power cap", capped(1965), 1, true),
            (
                "with our own PyTorch, or a kopt that waits",
                Reading { processes: 2, kopts: 2, ..CALM },
                2,
                true,
            ),
            ("with process ids hidden", Reading { kopts: 0, ..CALM }, 1, true),
            ("power capped", capped(1830), 1, false),
            ("slow for no given cause", Reading { megahertz: 1200, ..CALM }, 1, false),
            ("drawing a desktop", Reading { draws: true, ..CALM }, 1, false),
            ("with a stranger", Reading { processes: 2, ..CALM }, 2, false),
            ("with a kopt that is not in the line", Reading { processes: 2, kopts: 2, ..CALM }, 1, false),
            ("with processes hidden", Reading { processes: 0, kopts: 0, ..CALM }, 1, false),
            ("with clocks hidden", Reading { megahertz: 0, max_megahertz: 0, ..CALM }, 1, false),
        ];
        for (name, reading, in_line, kept) in cases {
            assert_eq!(
                is_kept(&[Some(CALM), Some(Reading { in_line, ..reading }), Some(CALM)]),
                kept,
                "{name}"
            );
        }
        assert!(!is_kept(&[]) && !is_kept(&[Some(CALM), None]));
    }

    #[test]
    fn an_older_builds_entry_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let kept = KeptCeilings(Cache::at(folder.path().join("card.json")));
        kept.0.put(&MEASURED);
        assert_eq!((kept.0.get(), kept.get(SystemTime::now())), (Some(MEASURED), None));
        kept.0.put(&Entry::OnCalmCard(Ceilings { special_tops: None, ..MEASURED }));
        assert_eq!(kept.get(SystemTime::now()), None);
    }
}
