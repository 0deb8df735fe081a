//! Chooses the values of a plan's `tune` names for one set of scalars.

use std::collections::HashMap;

use anyhow::{Result, anyhow, bail, ensure};

use serde::{Deserialize, Serialize};

use super::names::DEVICE_NAMES;
use super::space::{CARVEOUT_PARAMETER, REGISTERS_PARAMETER, Tuned};
use super::{Entry, Line, Meaning, Plan};
use crate::spec::instance::integer;
use crate::spec::{DeviceInfo, Expr, Scalars};

/// Bounds the search for a configuration that applies to about a second.
const MAX_STEPS: usize = 2_000_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    pub tuned: Tuned,
    /// The `tune` values and the `let` names that follow from them. They decide what is compiled.
    pub macros: Vec<(String, i64)>,
    /// Of a Triton file, one for each launch that runs. They decide what is compiled too.
    #[serde(skip)]
    pub entries: Vec<Entry>,
}

/// The integers that expressions can name. A `let` that cannot be computed fails only where it is used.
#[derive(Clone)]
pub(super) struct Scope<'a> {
    scalars: &'a Scalars,
    values: HashMap<&'a str, Result<i64, String>>,
}

impl Scope<'_> {
    pub(super) fn eval(&self, expr: &Expr) -> Result<i64> {
        expr.eval(&|name| match self.values.get(name) {
            Some(value) => value.clone().map_err(|cause| anyhow!(cause)),
            None => integer(self.scalars, name),
        })
    }

    pub(super) fn holds<T>(&self, line: &Line<T>) -> Result<bool> {
        let Some(condition) = &line.condition else { return Ok(true) };
        Ok(self.eval(condition).map_err(|cause| line.blame(cause))? != 0)
    }
}

/// A depth-first walk over the definitions, which drops a branch as soon as a `require` fails.
pub(super) struct Walk<'a> {
    plan: &'a Plan,
    scope: Scope<'a>,
    /// For each number of definitions made, the requirements that can then first be tested.
    due: Vec<Vec<&'a Line<Expr>>>,
    steps: usize,
    first_failure: Option<&'a Line<Expr>>,
}

impl<'a> Walk<'a> {
    /// Shows `stop` the `tune` values of each configuration that applies and agrees with `pick`, until it returns true.
    pub(super) fn explore(
        &mut self,
        pick: Option<&Line<super::Pick>>,
        stop: &mut dyn FnMut(Vec<i64>) -> bool,
    ) -> Result<bool> {
        (self.steps, self.first_failure) = (0, None);
        self.descend(0, pick, stop)
    }

    fn descend(
        &mut self,
        depth: usize,
        pick: Option<&Line<super::Pick>>,
        stop: &mut dyn FnMut(Vec<i64>) -> bool,
    ) -> Result<bool> {
        self.steps += 1;
        ensure!(
            self.steps <= MAX_STEPS,
            "none of the first {MAX_STEPS} configurations meets the `require` lines"
        );
        for line in &self.due[depth] {
            if self.scope.eval(&line.item).map_err(|cause| line.blame(cause))? == 0 {
                self.first_failure.get_or_insert(line);
                return Ok(false);
            }
        }
        let Some(line) = self.plan.definitions.get(depth) else {
            let value = |(name, _)| self.scope.values.get(name)?.clone().ok();
            return Ok(pick.map_or(Ok(true), |pick| self.scope.holds(pick))?
                && stop(self.plan.tunables().filter_map(value).collect()));
        };
        let name = line.item.name.as_str();
        let options = match &line.item.meaning {
            Meaning::Let(value) => vec![self.scope.eval(value).map_err(|cause| cause.to_string())],
            Meaning::Tune(values) => {
                let open = if self.scope.holds(line)? { values.as_slice() } else { &values[..1] };
                let picked = pick.and_then(|pick| pick.item.iter().find(|(picked, _)| picked == name));
                open.iter()
                    .filter(|value| picked.is_none_or(|(_, picked)| picked == *value))
                    .map(|value| Ok(*value))
                    .collect()
            }
        };
        for option in options {
            self.scope.values.insert(name, option);
            if self.descend(depth + 1, pick, stop)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Of [`DEVICE_NAMES`].
pub(super) fn device_values(device: &DeviceInfo) -> [i64; 3] {
    [
        device.multiprocessor_count,
        device.compute_capability.number(),
        device.max_shared_memory_per_block_optin_bytes,
    ]
    .map(i64::from)
}

impl Plan {
    pub(super) fn walk<'a>(&'a self, scalars: &'a Scalars, device: &DeviceInfo) -> Walk<'a> {
        let values = DEVICE_NAMES.into_iter().zip(device_values(device).map(Ok)).collect();
        let mut due = vec![Vec::new(); self.definitions.len() + 1];
        for line in &self.requirements {
            due[self.definitions_needed(&line.item)].push(line);
        }
        Walk { plan: self, scope: Scope { scalars, values }, due, steps: 0, first_failure: None }
    }

    /// The first `pick` that matches and applies, else the first configuration that applies.
    pub(super) fn choose<'a>(
        &'a self,
        scalars: &'a Scalars,
        device: &DeviceInfo,
    ) -> Result<(Configuration, Scope<'a>)> {
        let mut walk = self.walk(scalars, device);
        for pick in self.picks.iter().map(Some).chain([None]) {
            let on_scalars = |pick: &&Line<_>| {
                pick.condition.as_ref().is_some_and(|test| self.definitions_needed(test) == 0)
            };
            if let Some(pick) = pick.filter(on_scalars)
                && !walk.scope.holds(pick)?
            {
                continue;
            }
            if walk.explore(pick, &mut |_| true)? {
                return Ok((self.configuration(&walk.scope)?, walk.scope));
            }
        }
        let example =
            walk.first_failure.map(|line| format!(": `require {}` on line {} fails", line.item, line.number));
        bail!(
            "no configuration applies{}\nhelp: every shape in the workload's ranges needs one that does",
            example.unwrap_or_default()
        )
    }

    fn definitions_needed(&self, expr: &Expr) -> usize {
        let names = expr.names();
        self.definitions
            .iter()
            .rposition(|line| names.contains(&line.item.name.as_str()))
            .map_or(0, |last| last + 1)
    }

    fn configuration(&self, scope: &Scope) -> Result<Configuration> {
        let mut configuration = Configuration::default();
        for line in self.definitions.iter().filter(|line| line.item.is_macro) {
            let name = &line.item.name;
            let value = scope.values[name.as_str()].clone().map_err(|cause| line.blame(anyhow!(cause)))?;
            if matches!(line.item.meaning, Meaning::Tune(_)) {
                configuration.tuned.insert(name.clone(), value);
            }
            if ![REGISTERS_PARAMETER, CARVEOUT_PARAMETER].contains(&name.as_str()) {
                configuration.macros.push((name.clone(), value));
            }
        }
        Ok(configuration)
    }
}
