//! What a model charges.

use std::str::FromStr;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

/// Dollars for a million tokens: input and output, and then reading and writing the cache, if those differ from input.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>")]
pub(crate) struct Price(Vec<f64>);

impl TryFrom<Vec<f64>> for Price {
    type Error = anyhow::Error;

    fn try_from(rates: Vec<f64>) -> Result<Self> {
        if !(2..=4).contains(&rates.len()) || !rates.iter().all(|rate| (0.0..1e6).contains(rate)) {
            bail!(
                "a price is 2 to 4 numbers: dollars for a million input, output, cached and cache-writing tokens, as in 3,15,0.3"
            );
        }
        Ok(Self(rates))
    }
}

impl FromStr for Price {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split(',')
            .map(|rate| rate.trim().trim_start_matches('$').parse().unwrap_or(f64::NAN))
            .collect::<Vec<_>>()
            .try_into()
    }
}

impl Price {
    /// For input, output, cache reads and cache writes.
    pub(crate) fn rates(&self, cache_write_factor: f64) -> [f64; 4] {
        let (input, given) = (self.0[0], |kind: usize| self.0.get(kind).copied());
        [input, self.0[1], given(2).unwrap_or(input), given(3).unwrap_or(input * cache_write_factor)]
    }
}
