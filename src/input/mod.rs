//! Reads files as people have them: in any editor's encoding, with comments, with mistakes.
//!
//! Every error names the file, the place and the cause.

mod env;
mod json;
mod text;

pub(crate) use env::{Env, Secrets};
pub(crate) use json::{from_json, parse_json};
pub(crate) use text::{decode, read_text};
