//! The names that a plan defines as macros of its source.

use anyhow::{Result, anyhow};

use super::Plan;
use crate::spec::scan::{blank_comments, directive};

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

    /// A source that defined a `tune` name for itself would ignore the plan's value.
    pub(super) fn check_macros_are_free(&self) -> Result<()> {
        let code = blank_comments(&self.source);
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
