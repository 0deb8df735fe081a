//! Reads files as people have them: in any editor's encoding, with comments, with mistakes.
//!
//! Every error names the file, the place and the cause.

pub(crate) mod address;
mod env;
mod json;
mod secrets;
mod text;

pub(crate) use env::Env;
pub(crate) use json::{from_json, parse_json};
pub(crate) use secrets::{REDACTED, Secrets};
pub(crate) use text::{decode, read_text, unreadable};

/// The error as one message that ends with a fix: its own if it has one, else `help`.
pub(crate) fn with_help(error: anyhow::Error, help: &str) -> anyhow::Error {
    let message = format!("{error:#}");
    let has_fix =
        ["\nhelp: ", "; did you mean ", "; expected one of: "].iter().any(|fix| message.contains(fix));
    if has_fix { anyhow::anyhow!(message) } else { anyhow::anyhow!("{message}\nhelp: {help}") }
}

/// The fix for a field that has no more particular one.
pub(crate) const SEE_FIELDS: &str = "docs/workloads.md gives the form of each field";
