//! The names that a plan defines as macros of its source.

use anyhow::{Context, Result, anyhow};

use super::{Configuration, Meaning, Plan};
use crate::spec::scan::{blank_comments, directive, words};

/// Whether the code tests for a definition of `name`.
pub(crate) fn guards(code: &str, name: &str) -> bool {
    code.lines().filter_map(directive).any(|words| match words[..] {
        ["ifndef", tested] | ["if", "defined", tested] => tested == name,
        _ => false,
    })
}

impl Plan {
    pub(crate) fn is_macro(&self, name: &str) -> bool {
        self.definitions.iter().any(|line| line.item.is_macro && line.item.name == name)
    }

    /// A source's unchecked plan with its default macros, and the kernels that it always launches. `None` where a
    /// `require`, or a `let` that the code uses, needs the signature or the card to settle it.
    pub(crate) fn outline(source: &str) -> Option<(Self, Configuration, Vec<String>)> {
        let mut plan = Self::unchecked(source).ok().filter(|plan| plan.requirements.is_empty())?;
        let kernels = plan.launches.iter().filter(|line| line.condition.is_none());
        let kernels: Vec<String> = kernels.map(|line| line.item.kernel.clone()).collect();
        let code = blank_comments(source) + &kernels.join(" ");
        let mut macros: Vec<(String, i64)> = Vec::new();
        for definition in plan.definitions.iter_mut().map(|line| &mut line.item) {
            let known = |name: &str| {
                macros.iter().find(|(each, _)| each == name).map(|(_, value)| *value).context("unknown")
            };
            let value = match &definition.meaning {
                Meaning::Tune(values) => values.first().copied(),
                Meaning::Let(expr) => expr.eval(&known).ok(),
            };
            if value.is_none() && words(&code).any(|word| word == definition.name) {
                return None;
            }
            definition.is_macro = value.is_some();
            macros.extend(value.map(|value| (definition.name.clone(), value)));
        }
        Some((plan, Configuration { macros, ..Configuration::default() }, kernels))
    }

    /// A source that defined a `tune` name for itself would ignore the plan's value.
    pub(super) fn check_macros_are_free(&self) -> Result<()> {
        let code = if self.is_triton { String::new() } else { blank_comments(&self.source) };
        let defined: Vec<&str> = code
            .lines()
            .filter_map(directive)
            .filter_map(|words| match words[..] {
                ["define", name, ..] => Some(name),
                _ => None,
            })
            .collect();
        let clashes = |name: &str| defined.contains(&name) && !guards(&code, name);
        match self.definitions.iter().find(|line| line.item.is_macro && clashes(&line.item.name)) {
            Some(line) => Err(line.blame(anyhow!(
                "kopt defines the macro `{0}` from this line, and the source defines it too\n\
                 help: delete `#define {0}`, or put it under `#ifndef {0}`",
                line.item.name
            ))),
            None => Ok(()),
        }
    }
}
