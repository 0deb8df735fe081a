//! What is known of each kind of change.

use std::fmt;

use kopt_harness::lang::{CUDA, Language};

use crate::journal::{Bottleneck, Move};

impl Move {
    /// Those that save memory traffic, then arithmetic, then latency.
    pub(crate) const ALL: [Self; 12] = [
        Self::Coalesce,
        Self::Vectorize,
        Self::Tile,
        Self::Stage,
        Self::FuseOrSplit,
        Self::TensorCores,
        Self::Unroll,
        Self::WarpReduce,
        Self::Prefetch,
        Self::Pipeline,
        Self::Reshape,
        Self::StartAfresh,
    ];

    /// Its name, its section of the guide, and a guess at its reward under each bottleneck.
    fn facts(self) -> (&'static str, &'static str, [f64; 3]) {
        match self {
            Self::Coalesce => ("coalesce", "coalescing", [0.40, 0.20, 0.15]),
            Self::Vectorize => ("vectorize", "vectors", [0.42, 0.30, 0.20]),
            Self::Tile => ("tile", "tiling", [0.35, 0.50, 0.10]),
            Self::Stage => ("stage in shared memory", "shared-memory", [0.33, 0.40, 0.10]),
            Self::FuseOrSplit => ("fuse or split", "fusion", [0.28, 0.15, 0.45]),
            Self::TensorCores => ("tensor cores", "tensor-cores", [0.05, 0.38, 0.00]),
            Self::Unroll => ("unroll", "registers", [0.24, 0.30, 0.20]),
            Self::WarpReduce => ("warp-level reduction", "reductions", [0.22, 0.10, 0.30]),
            Self::Prefetch => ("reorder and prefetch", "pipelines", [0.21, 0.24, 0.30]),
            Self::Pipeline => ("pipeline", "pipelines", [0.20, 0.28, 0.15]),
            Self::Reshape => ("reshape the block", "blocks", [0.19, 0.20, 0.40]),
            Self::StartAfresh => ("start afresh", "tiling", [0.15, 0.15, 0.15]),
        }
    }

    /// Only in CUDA does an author place data in shared memory, or see warps.
    pub(crate) fn exists_in(self, language: &Language) -> bool {
        language == &CUDA || !matches!(self, Self::Stage | Self::WarpReduce)
    }

    pub(crate) fn all_in(language: &Language) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|each| each.exists_in(language))
    }

    pub(crate) fn section(self) -> &'static str {
        self.facts().1
    }

    pub(crate) fn prior(self, bottleneck: Bottleneck) -> f64 {
        let [memory, arithmetic, latency] = self.facts().2;
        match bottleneck {
            // Most slow kernels waste their accesses, so that is the first guess.
            Bottleneck::Memory | Bottleneck::Unknown => memory,
            Bottleneck::Arithmetic => arithmetic,
            Bottleneck::Latency => latency,
        }
    }

    /// The first that the text names, by the start of its name.
    pub(crate) fn named_in(text: &str) -> Option<Self> {
        let text = text.to_lowercase();
        let place = |each: Self| Some((text.find(&each.facts().0[..4])?, each));
        Self::ALL.into_iter().filter_map(place).min_by_key(|(at, _)| *at).map(|(_, each)| each)
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_move_is_known_by_its_name() {
        for each in Move::ALL {
            assert_eq!(Move::named_in(&format!("**{each}**, and then tile").to_uppercase()), Some(each));
        }
        assert_eq!(Move::named_in("my own"), None);
    }
}
