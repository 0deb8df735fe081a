//! `--from RUN`: a new run takes over the candidates of an earlier one.

use anyhow::Result;
use kopt_harness::lang::torch::is_script;

use crate::journal::{Proposal, Run};
use crate::report::{as_edit, new_edit};
use crate::workload::Loaded;

/// Each keeps its iteration, its author and its idea, and loses its verdict and the tuner's picks.
pub(crate) fn inherit(loaded: &Loaded, earlier: &Run) -> Result<Vec<Proposal>> {
    let (candidates, mut inherited) = (&earlier.state().candidates, Vec::new());
    let (brief, had_none) = (&loaded.brief, earlier.frozen().is_ok_and(|frozen| frozen.initial.is_empty()));
    let has_none = brief.initial.is_none()
        && !brief.one_file
        && brief.reference.as_ref().is_some_and(|reference| had_none || is_script(reference));
    // The new run's own initial kernel takes the first place, so the old one goes last, unless it is the same.
    let taken = usize::from(!has_none);
    for candidate in candidates.iter().skip(taken).chain(candidates.iter().take(taken)) {
        let (old, source) = (&candidate.proposal, earlier.blobs.text(&candidate.proposal.source)?);
        let (initial, is_moved) =
            (brief.initial.as_ref().or(brief.reference.as_ref()), old.candidate < taken);
        if is_moved && initial.is_some_and(|initial| initial.trim() == source.trim()) {
            continue;
        }
        let firsts = candidates.iter().filter(|each| each.proposal.iteration == 0).count() as u32;
        loaded.blobs.put_from(source.as_bytes())?;
        inherited.push(Proposal {
            candidate: inherited.len() + taken,
            attempt: if is_moved && old.iteration == 0 { firsts } else { old.attempt },
            call: None,
            ..old.clone()
        });
    }
    if let Some(edit) = new_edit(earlier)? {
        let blank = Proposal::of(inherited.len() + taken, &edit, &loaded.blobs)?;
        inherited.push(Proposal { parent: None, ..as_edit(earlier, blank) });
    }
    Ok(inherited)
}
