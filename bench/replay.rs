//! Replays a recorded sweep to show how close the tuner's search gets on a tenth of the space.
//!
//! usage: cargo bench --bench replay [-- SWEEP.csv]
//!
//! A sweep has a header row, then one row for each configuration, the default first: its parameters, then
//! `ms,registers,spill_bytes,occupancy`, with `ms` empty where it failed. `replay_peer.py` prints Kernel
//! Tuner's rows of the same table.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::tune::strategy::{Observation, Strategy};

const SEEDS: u64 = 50;
const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/sweeps/wide_gemm.csv");

struct Sweep {
    points: Vec<Vec<i64>>,
    results: Vec<Observation>,
}

impl Sweep {
    fn read(path: &str) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        let rows = text.lines().zip(1..).skip(1);
        let (points, results) = rows
            .map(|(row, line)| parse_row(row).with_context(|| format!("{path}, line {line}")))
            .collect::<Result<_>>()?;
        Ok(Self { points, results })
    }

    fn budget(&self) -> usize {
        self.points.len() / 10
    }

    /// Infinite when all of them failed.
    fn fastest(&self, points: impl IntoIterator<Item = usize>) -> f64 {
        points.into_iter().filter_map(|point| self.results[point].millis).fold(f64::INFINITY, f64::min)
    }

    /// The best time found when each result arrives only once `outstanding` proposals are waiting.
    fn search(&self, seed: u64, outstanding: usize) -> f64 {
        let mut strategy = Strategy::new(&self.points, seed);
        let mut waiting = VecDeque::new();
        self.fastest((0..self.budget()).map_while(|_| {
            if waiting.len() == outstanding {
                let point = waiting.pop_front()?;
                strategy.observe(point, self.results[point]);
            }
            strategy.propose().inspect(|&point| waiting.push_back(point))
        }))
    }

    fn print_row(&self, name: &str, outstanding: usize) {
        let optimum = self.fastest(0..self.points.len());
        let mut gaps: Vec<f64> =
            (0..SEEDS).map(|seed| 100.0 * (self.search(seed, outstanding) / optimum - 1.0)).collect();
        gaps.sort_by(f64::total_cmp);
        let count = gaps.len();
        let median = (gaps[(count - 1) / 2] + gaps[count / 2]) / 2.0;
        println!("| {name} | {median:.1}% | {:.1}% |", gaps[(9 * count).div_ceil(10) - 1]);
    }
}

fn parse_row(row: &str) -> Result<(Vec<i64>, Observation)> {
    let fields: Vec<&str> = row.split(',').collect();
    let [parameters @ .., millis, registers, spill_bytes, occupancy] = fields.as_slice() else {
        bail!("expected the parameters, then ms, registers, spill_bytes and occupancy");
    };
    let observation = Observation {
        millis: (!millis.is_empty()).then(|| millis.parse()).transpose()?,
        registers: registers.parse()?,
        spill_bytes: spill_bytes.parse()?,
        occupancy: occupancy.parse()?,
    };
    Ok((parameters.iter().map(|value| value.parse()).collect::<Result<_, _>>()?, observation))
}

fn main() -> Result<()> {
    // Cargo adds `--bench` to the arguments.
    let path = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    let sweep = Sweep::read(path.as_deref().unwrap_or(RECORDED))?;
    let (size, budget) = (sweep.points.len(), sweep.budget());
    ensure!(budget > 0 && sweep.fastest(0..size).is_finite(), "a sweep needs ten rows, and a time in one");
    println!("Gap to the optimum after {budget} of {size} configurations, over {SEEDS} seeds.\n");
    println!("| Strategy | Median | 90th percentile |\n|---|---|---|");
    sweep.print_row("kopt, one at a time", 1);
    sweep.print_row("kopt, 16 outstanding", 16);
    // A strategy that is told nothing proposes the default, then points at random.
    sweep.print_row("random search", usize::MAX);
    Ok(())
}
