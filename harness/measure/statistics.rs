//! Medians, and the interval of a ratio of scores.

use serde::{Deserialize, Serialize};

use crate::support::random::Random;

const RESAMPLES: usize = 1000;
/// The least speedup that counts as one on a GPU, however narrow its interval.
const MARGIN: f64 = 1.01;
/// The emulator's memory cost is too rough to tell kernels apart by less.
const EMULATED_MARGIN: f64 = 2.0;

/// NaN for no values.
pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    weighted_mean(values.into_iter().map(|value| (value, 1.0)))
}

/// The geometric mean of values with their weights.
pub(crate) fn weighted_mean(values: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let (sum, total) = values.into_iter().fold((0.0, 0.0), |(sum, total), (value, weight): (f64, f64)| {
        (sum + weight * value.ln(), total + weight)
    });
    (sum / total).exp()
}

/// NaN for no values.
pub(super) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    match sorted.len() {
        0 => f64::NAN,
        count => (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
    }
}

/// How many times faster one kernel is than another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub speedup: f64,
    /// The 95% interval. Absent for a ratio of the emulator's memory costs.
    pub interval: Option<[f64; 2]>,
}

impl Ratio {
    /// From each kernel's samples and weight, by case. The interval is a percentile bootstrap. It resamples the two
    /// kernels apart, so drift that interleaving gave them both widens it and cannot narrow it.
    pub(super) fn of(ours: &[(&[f64], f64)], theirs: &[(&[f64], f64)], random: &mut Random) -> Self {
        let mut resampled = |cases: &[(&[f64], f64)]| {
            weighted_mean(cases.iter().map(|(samples, weight)| {
                (
                    median(&samples.iter().map(|_| samples[random.index(samples.len())]).collect::<Vec<_>>()),
                    *weight,
                )
            }))
        };
        let mut ratios: Vec<f64> = (0..RESAMPLES).map(|_| resampled(theirs) / resampled(ours)).collect();
        ratios.sort_unstable_by(f64::total_cmp);
        let score = |cases: &[(&[f64], f64)]| {
            weighted_mean(cases.iter().map(|(samples, weight)| (median(samples), *weight)))
        };
        let speedup = score(theirs) / score(ours);
        Self {
            speedup,
            interval: Some([
                ratios[RESAMPLES / 40].min(speedup),
                ratios[RESAMPLES - 1 - RESAMPLES / 40].max(speedup),
            ]),
        }
    }

    /// The same comparison, seen from the other kernel.
    pub fn inverse(&self) -> Self {
        Self {
            speedup: self.speedup.recip(),
            interval: self.interval.map(|[low, high]| [high.recip(), low.recip()]),
        }
    }

    /// Whether this is enough to replace the holder.
    pub fn wins(&self) -> bool {
        match self.interval {
            Some([low, _]) => self.speedup >= MARGIN && low > 1.0,
            None => self.speedup >= EMULATED_MARGIN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Promotions in 100 simulated comparisons, with 2% noise and one sample in twenty disturbed.
    fn promotions(true_speedup: f64) -> usize {
        let mut random = Random::new(7, "test");
        let mut trial = || {
            let mut samples = |time: f64| -> Vec<f64> {
                let sample =
                    |_| time * (1.0 + 0.02 * random.normal_pair()[0] + f64::from(random.index(20) == 0));
                (0..100).map(sample).collect()
            };
            let (ours, theirs) = (samples(1.0 / true_speedup), samples(1.0));
            Ratio::of(&[(&ours, 1.0)], &[(&theirs, 1.0)], &mut random).wins()
        };
        (0..100).filter(|_| trial()).count()
    }

    #[test]
    fn noise_is_not_promoted_and_three_percent_is() {
        assert!(promotions(1.0) <= 1);
        assert!(promotions(1.03) >= 95);
    }

    #[test]
    fn a_win_needs_the_margin_and_the_interval() {
        let wins = |speedup, interval| Ratio { speedup, interval }.wins();
        assert!(wins(1.02, Some([1.01, 1.03])) && wins(2.0, None));
        assert!(!wins(1.005, Some([1.004, 1.006])) && !wins(1.2, Some([0.99, 1.4])) && !wins(1.9, None));
    }

    #[test]
    fn averages() {
        assert_eq!((median(&[9.0, 1.0, 2.0]), median(&[4.0, 1.0, 2.0, 9.0])), (2.0, 3.0));
        assert!((geometric_mean([2.0, 8.0]) - 4.0).abs() < 1e-12);
    }
}
