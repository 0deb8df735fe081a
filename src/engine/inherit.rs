//! `--from RUN`: a new run takes over the candidates of an earlier one.

use anyhow::Result;

use crate::journal::{Proposal, Run};
use crate::report::{as_edit, new_edit};
use crate::workload::Loaded;

/// Each keeps its iteration, its author and its idea, and loses its verdict and the tuner's picks.
pub(crate) fn inherit(loaded: &Loaded, earlier: &Run) -> Result<Vec<Proposal>> {
    let (candidates, mut inherited) = (&earlier.state().candidates, Vec::new());
    // The new run's own initial kernel takes the first place, so the old one goes last, unless it is the same.
    for candidate in candidates.iter().skip(1).chain(candidates.first()) {
        let (old, source) = (&candidate.proposal, earlier.blobs.text(&candidate.proposal.source)?);
        let initial = loaded.brief.initial.as_ref().or(loaded.brief.reference.as_ref());
        if old.candidate == 0 && initial.is_some_and(|initial| initial.trim() == source.trim()) {
            continue;
        }
        let firsts = candidates.iter().filter(|each| each.proposal.iteration == 0).count() as u32;
        loaded.blobs.put_from(source.as_bytes())?;
        inherited.push(Proposal {
            candidate: inherited.len() + 1,
            attempt: if old.candidate == 0 { firsts } else { old.attempt },
            call: None,
            ..old.clone()
        });
    }
    if let Some(edit) = new_edit(earlier)? {
        let blank = Proposal::of(inherited.len() + 1, loaded.blobs.put_from(edit.as_bytes())?);
        inherited.push(Proposal { parent: None, ..as_edit(earlier, blank) });
    }
    Ok(inherited)
}
