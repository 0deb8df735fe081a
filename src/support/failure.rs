//! Errors that decide an exit code.

use std::fmt;

/// The user's workload is at fault, not kopt or a candidate.
#[derive(Debug)]
pub(crate) struct BadInput(pub String);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

/// The error as one message that ends with a fix: its own if it has one, else `help`.
pub(crate) fn with_help(error: anyhow::Error, help: &str) -> anyhow::Error {
    let message = format!("{error:#}");
    let has_fix =
        ["\nhelp: ", "; did you mean ", "; expected one of: "].iter().any(|fix| message.contains(fix));
    if has_fix { anyhow::anyhow!(message) } else { anyhow::anyhow!("{message}\nhelp: {help}") }
}

/// The fix for a field that has no more particular one.
pub(crate) const SEE_FIELDS: &str = "docs/workloads.md gives the form of each field";
