//! A plan's tuning space, and the `pick` lines that record a choice from it.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};

use super::parse::{comment_mark, statements};
use super::{Line, Plan};
use crate::spec::{DeviceInfo, Scalars};
use crate::support::random::Random;

/// A value for each `tune` name.
pub type Tuned = IndexMap<String, i64>;

/// `tune` names that kopt applies itself. They are not macros.
pub(crate) const REGISTERS_PARAMETER: &str = "KOPT_REGISTERS";
pub(crate) const CARVEOUT_PARAMETER: &str = "KOPT_CARVEOUT";

/// A larger space is sampled, not listed.
const LISTED_SPACE: f64 = 2e5;

/// `BM = 128, BN = 64`
pub fn describe_tuned(tuned: &Tuned) -> String {
    tuned.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
}

impl Plan {
    /// Up to `most` configurations that apply to these scalars, each in the order of [`Plan::tunables`].
    pub(crate) fn space(
        &self,
        scalars: &Scalars,
        device: &DeviceInfo,
        most: usize,
        random: &mut Random,
    ) -> Result<Vec<Vec<i64>>> {
        let mut found = IndexSet::new();
        let mut walk = self.walk(scalars, device);
        let mut keep = |tuned: Vec<i64>| {
            found.insert(tuned);
            false
        };
        if self.tunables().map(|(_, values)| values.len() as f64).product::<f64>() <= LISTED_SPACE {
            walk.explore(None, &mut keep)?;
        } else {
            for _ in 0..5 * most {
                let item = self
                    .tunables()
                    .map(|(name, values)| (name.into(), values[random.index(values.len())]))
                    .collect();
                walk.explore(Some(&Line { number: 0, item, condition: None }), &mut keep)?;
            }
        }
        let mut found: Vec<Vec<i64>> = found.into_iter().collect();
        if found.len() > most {
            random.shuffle(&mut found);
            found.truncate(most);
        }
        Ok(found)
    }

    /// The source with these `pick` lines, each with its condition, in place of any that it had.
    pub fn with_picks(source: &str, picks: &[(Tuned, Option<String>)]) -> String {
        let numbers = |keyword: &'static str| {
            statements(source)
                .filter(move |(_, statement)| statement.starts_with(keyword))
                .map(|(number, _)| number)
        };
        let (old, last_tune): (Vec<usize>, _) = (numbers("pick").collect(), numbers("tune").last());
        let mut text = String::new();
        for (line, number) in source.lines().zip(1..).filter(|(_, number)| !old.contains(number)) {
            text += &format!("{line}\n");
            for (tuned, condition) in picks.iter().filter(|_| Some(number) == last_tune) {
                let condition = condition.as_ref().map(|test| format!(" if {test}")).unwrap_or_default();
                let mark = comment_mark(line).unwrap_or_default();
                text += &format!("{mark} kopt: pick {}{condition}\n", describe_tuned(tuned));
            }
        }
        text
    }
}
