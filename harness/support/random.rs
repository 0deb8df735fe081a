//! Seeded random numbers that are the same on every platform and in every release.

use std::hash::{BuildHasher, RandomState};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use sha2::{Digest, Sha256};

/// A seed that nothing could have known, small enough for any JSON reader to keep exactly.
pub fn fresh_seed() -> u64 {
    RandomState::new().hash_one(std::process::id()) >> 11
}

/// From 0 up to, but not including, 1, and the same for the same arguments: SplitMix64's output at `index`.
pub(crate) fn unit_at(seed: u64, index: u64) -> f64 {
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    let start = seed.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    (mix(mix(start, 30, 0xBF58_476D_1CE4_E5B9), 27, 0x94D0_49BB_1331_11EB) >> 11) as f64 / (1u64 << 53) as f64
}

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    /// Each `purpose` gets its own stream from one seed.
    pub(crate) fn new(seed: u64, purpose: &str) -> Self {
        Self(ChaCha8Rng::from_seed(Sha256::digest(format!("{seed}/{purpose}")).into()))
    }

    /// From 0 up to, but not including, 1.
    pub(crate) fn unit(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// From 0 up to, but not including, `count`.
    pub(crate) fn below(&mut self, count: u64) -> u64 {
        ((u128::from(self.0.next_u64()) * u128::from(count)) >> 64) as u64
    }

    pub(crate) fn index(&mut self, length: usize) -> usize {
        self.below(length as u64) as usize
    }

    /// Two standard normal values, by the polar method.
    pub(crate) fn normal_pair(&mut self) -> [f64; 2] {
        loop {
            let (x, y) = (2.0 * self.unit() - 1.0, 2.0 * self.unit() - 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * square.ln() / square).sqrt();
                return [x * scale, y * scale];
            }
        }
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.index(last + 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A recorded seed must give the same tensors for ever.
    #[test]
    fn the_stream_is_pinned() {
        let mut random = Random::new(1, "x");
        assert_eq!([random.below(1000), random.below(1000), random.below(1000)], [990, 831, 369]);
    }

    #[test]
    fn normal_values_have_unit_variance() {
        let mut random = Random::new(2, "x");
        let values: Vec<f64> = (0..50_000).flat_map(|_| random.normal_pair()).collect();
        assert!((values.iter().sum::<f64>() / 1e5).abs() < 0.01);
        assert!((values.iter().map(|v| v * v).sum::<f64>() / 1e5 - 1.0).abs() < 0.02);
    }
}
