//! What a run's calls have used, and why its search ended.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::State;
use crate::model::Usage;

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
    fn of(&self, usage: &Usage) -> Option<f64> {
        let [read, written] =
            [usage.cached_input_tokens, usage.cache_write_tokens].map(Option::unwrap_or_default);
        let counts = [
            usage.input_tokens?.saturating_sub(read).saturating_sub(written),
            usage.output_tokens?,
            read,
            written,
        ];
        Some(
            counts
                .iter()
                .enumerate()
                .map(|(kind, count)| *count as f64 * self.0.get(kind).unwrap_or(&self.0[0]))
                .sum::<f64>()
                / 1e6,
        )
    }
}

/// Of the replies that came over HTTP. A total is `None` unless it is known for each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Spending {
    pub tokens: Option<u64>,
    pub dollars: Option<f64>,
}

impl State {
    /// Unknown if any reply came from a provider that counts nothing.
    pub(crate) fn bill(&self) -> Spending {
        let is_metered = self.calls.iter().flat_map(|call| &call.reply).all(|reply| reply.metered);
        if is_metered { self.spending() } else { Spending { tokens: None, dollars: None } }
    }

    /// A reply costs the price that was set when it came, or else the one that is set now.
    pub(crate) fn spending(&self) -> Spending {
        let replies =
            || self.calls.iter().filter_map(|call| call.reply.as_ref()).filter(|reply| reply.metered);
        Spending {
            tokens: replies().try_fold(0u64, |sum, reply| {
                Some(sum.saturating_add(reply.usage.input_tokens?).saturating_add(reply.usage.output_tokens?))
            }),
            dollars: replies().try_fold(0.0, |sum, reply| {
                Some(sum + reply.price.as_ref().or(self.settings.price.as_ref())?.of(&reply.usage)?)
            }),
        }
    }
}

impl fmt::Display for Spending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.tokens, self.dollars) {
            (None, _) => f.write_str("tokens and cost unknown"),
            (Some(tokens), None) => write!(f, "{tokens} tokens, cost unknown without --price"),
            (Some(tokens), Some(dollars)) => {
                write!(f, "{tokens} tokens, ${dollars:.*}", if dollars < 1.0 { 4 } else { 2 })
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Termination {
    AgentStop,
    IterationLimit,
    TimeLimit,
    TokenLimit,
    CostLimit,
    TargetSpeedup,
    NearCeiling,
    Error,
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AgentStop => "the model stopped",
            Self::IterationLimit => "its iterations are used up",
            Self::TimeLimit => "it reached --max-minutes",
            Self::TokenLimit => "it reached --max-tokens, or a reply did not say what it used",
            Self::CostLimit => "it reached --max-cost, or a reply did not say what it used",
            Self::TargetSpeedup => "it reached --target-speedup",
            Self::NearCeiling => "every case is near its ceiling; --ceiling-percent 0 goes on",
            Self::Error => "it failed",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_token_has_its_price() {
        let usage = Usage {
            input_tokens: Some(7_000_000),
            cached_input_tokens: Some(4_000_000),
            cache_write_tokens: Some(1_000_000),
            output_tokens: Some(1_000_000),
            reasoning_tokens: None,
        };
        assert_eq!(
            ["3,15", "$3, $15, 0.5", "3,15,0.5,6"].map(|text| text.parse::<Price>().unwrap().of(&usage)),
            [36.0, 26.0, 29.0].map(Some)
        );
        assert_eq!("3,15".parse::<Price>().unwrap().of(&Usage::default()), None);
        assert!(["3", "3,free", "3,-1", "1,2,3,4,5"].iter().all(|text| text.parse::<Price>().is_err()));
    }
}
