//! A call to a model, its reply, and what was made of that.

use super::attempts::Attempts;
use super::event::Topic;
use crate::model::Usage;

#[derive(Debug, Clone)]
pub(crate) struct Call {
    pub topic: Topic,
    pub prompt: String,
    pub prefix_bytes: usize,
    pub reply: Option<Reply>,
    pub outcome: Option<Outcome>,
    pub attempts: Attempts,
    /// Its iteration was given back, so it is no longer a turn of the search.
    pub(super) is_void: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Reply {
    pub text: String,
    pub author: String,
    pub usage: Usage,
    pub defect: Option<String>,
    /// Whether it came from a provider that counts tokens.
    pub metered: bool,
}

/// What was made of a reply.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Outcome {
    Refused(String),
    Drafted(String),
    Proposed(usize),
    Answered(String),
    Stopped,
}
