//! A run's calls as training data.

use anyhow::Result;
use serde_json::{Value, json};

use super::summary::path_in;
use crate::journal::{Outcome, Run, Topic};

/// `None` for a call that has no reply.
pub(crate) fn step(run: &Run, number: usize) -> Result<Option<Value>> {
    let (state, call) = (run.state(), &run.state().calls[number]);
    let Some(reply) = &call.reply else { return Ok(None) };
    let (outcome, candidate) = match &call.outcome {
        Some(Outcome::Proposed(candidate)) => ("proposed", state.candidates.get(*candidate)),
        Some(Outcome::Refused(_)) => ("refused", None),
        Some(Outcome::Drafted(_)) => ("drafted", None),
        Some(Outcome::Answered(_)) => ("asked", None),
        Some(Outcome::Stopped) => ("stopped", None),
        None => ("unread", None),
    };
    let turn = if let Topic::Kernel(turn) = call.topic { Some(turn) } else { None };
    Ok(Some(json!({
        "format": 1,
        "run_dir": path_in(run, ""),
        "call": state.call_id(number),
        "author": reply.author,
        "architecture": state.machine().map(|machine| &machine.device.architecture),
        "emulated": state.emulated(),
        "turn": turn,
        "prompt": run.blobs.text(&call.prompt)?,
        "reply": run.blobs.text(&reply.text)?,
        "usage": reply.usage,
        "outcome": outcome,
        "move": candidate.and_then(|candidate| candidate.proposal.made),
        "verdict": candidate.and_then(|candidate| candidate.verdict()),
        "gain": candidate.and_then(|candidate| candidate.gain),
        "reward": candidate.and_then(|candidate| candidate.reward()),
    })))
}
