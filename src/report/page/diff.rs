//! What each candidate changed in its parent, within a budget that keeps a long run's page quick and small.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use similar::{ChangeTag, TextDiff};

use crate::journal::{Candidate, Run};

const SOURCE_BYTES: usize = 12 << 20;
const SHOWN_BYTES: usize = 2 << 20;
const MAX_LINES: usize = 1500;
/// Past this a diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Differ {
    compared: usize,
    shown: usize,
}

impl Differ {
    /// The reply as it was proposed, against the parent as the model saw it. With no parent, all of it is new.
    /// `None` once the budget is spent.
    pub(super) fn diff(&mut self, run: &Run, candidate: &Candidate) -> Result<Option<Value>> {
        if self.compared > SOURCE_BYTES || self.shown > SHOWN_BYTES {
            return Ok(None);
        }
        let parent = candidate.proposal.parent.and_then(|parent| run.state().candidates.get(parent));
        let old = parent.map(|parent| run.source(parent)).transpose()?.unwrap_or_default();
        let new = run.blobs.text(&candidate.proposal.source)?;
        self.compared += old.len() + new.len();

        let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        // Neighbouring lines of one kind are one block, which keeps the markup small.
        let mut blocks: Vec<(&str, String)> = Vec::new();
        let (mut added, mut removed, mut lines) = (0, 0, 0usize);
        for hunk in diff.unified_diff().iter_hunks() {
            if lines < MAX_LINES {
                blocks.push(("hunk", format!("{}\n", hunk.header())));
            }
            for change in hunk.iter_changes() {
                let kind = match change.tag() {
                    ChangeTag::Insert => "added",
                    ChangeTag::Delete => "removed",
                    ChangeTag::Equal => "same",
                };
                added += usize::from(kind == "added");
                removed += usize::from(kind == "removed");
                lines += 1;
                if lines > MAX_LINES {
                    continue;
                }
                let line = format!("{}{}\n", change.tag(), change.value().trim_end());
                self.shown += line.len();
                match blocks.last_mut() {
                    Some((last, text)) if *last == kind => text.push_str(&line),
                    _ => blocks.push((kind, line)),
                }
            }
        }
        Ok(Some(
            json!({"blocks": blocks, "added": added, "removed": removed, "cut": lines.saturating_sub(MAX_LINES)}),
        ))
    }
}
