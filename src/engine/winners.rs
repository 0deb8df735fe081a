//! The best kernel of each part of a model, kept by card, for the next model that has the part.
//!
//! A kept kernel is only a candidate. The run that takes it tunes and checks it as any other.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kopt_harness::spec::{DeviceInfo, Problem};
use kopt_harness::support::blob;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::journal::{Proposal, Run, as_stored};
use crate::settings::Settings;
use crate::support::plain::one_line;
use crate::support::{Env, create_folder, read_json, write_atomically};
use crate::workload::{Loaded, Origin, part_in, suits};

const FORMAT: u32 = 1;

/// A file of the store. Its field names are the stored ones.
#[derive(Serialize, Deserialize)]
struct Winner {
    format: u32,
    #[serde(with = "as_stored")]
    origin: Origin,
    change: String,
    source: String,
}

/// Those of one part. Its folder has one for each card, with a file for each set of sizes.
pub(crate) struct Winners(PathBuf);

impl Winners {
    /// `None` unless the reference is that of a part.
    pub(crate) fn of(reference: Option<&str>, settings: &Settings, env: &Env) -> Option<Self> {
        let part = part_in(reference?).filter(|_| !settings.no_memory)?;
        Some(Self(env.data_folder()?.join("winners").join(part)))
    }

    /// Whether any card has one.
    pub(crate) fn exist(&self) -> bool {
        self.0.is_dir()
    }

    fn file(&self, problem: &Problem, device: &DeviceInfo) -> PathBuf {
        let card = device.name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let stated = json!(problem);
        let shapes = stated["tensors"].as_object().into_iter().flatten().map(|(_, tensor)| &tensor["shape"]);
        let sizes = json!([stated["signature"], stated["ranges"], Vec::from_iter(shapes)]);
        self.0.join(card).join(format!("{}.json", &blob::hash(sizes.to_string().as_bytes())[..16]))
    }

    /// The one for these very sizes, or else the newest whose plan suits them, as a run's first candidate.
    pub(super) fn recall(
        &self,
        loaded: &Loaded,
        settings: &Settings,
        device: &DeviceInfo,
    ) -> Result<Option<Proposal>> {
        let Some(problem) = loaded.brief.problem()? else { return Ok(None) };
        let own = self.file(&problem, device);
        let entries = own.with_file_name("").read_dir().into_iter().flatten().flatten();
        let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        files.sort_by_key(|file| (*file == own, file.metadata().and_then(|found| found.modified()).ok()));
        let mut winners = files.iter().rev().filter_map(|file| Winner::read(file));
        let fits =
            |winner: &Winner| settings.allows(&winner.source) && suits(&winner.source, &problem, device);
        let Some(winner) = winners.find(fits) else { return Ok(None) };
        Ok(Some(Proposal {
            origin: winner.origin,
            change: one_line(&winner.change, 200),
            idea: "It won for this part of an earlier model.".into(),
            ..Proposal::of(0, &winner.source, &loaded.blobs)?
        }))
    }

    /// A kernel that came with the part is not kept, since the next model brings a newer one.
    pub(super) fn keep(&self, run: &Run) -> Result<()> {
        let state = run.state();
        let best = state.best().filter(|best| best.proposal.origin != Origin::Library);
        let Some(((best, frozen), machine)) = best.zip(state.frozen.as_ref()).zip(state.machine()) else {
            return Ok(());
        };
        let (origin, change) = (best.proposal.origin, best.proposal.change.clone());
        let winner = Winner { format: FORMAT, origin, change, source: run.source(best)? };
        let file = self.file(&frozen.problem, &machine.device);
        create_folder(&file.with_file_name(""))
            .and_then(|()| write_atomically(&file, format!("{:#}\n", json!(winner)).as_bytes()))
            .context("the winner is not kept for later models; --no-memory turns that off")
    }
}

impl Winner {
    /// A file that is damaged, or of a later format, is passed over.
    fn read(file: &Path) -> Option<Self> {
        serde_json::from_value::<Self>(read_json(file).ok()?).ok().filter(|winner| winner.format <= FORMAT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let file = Path::new("tests/fixtures/winner-format-1/winner.json");
        assert_eq!(json!(Winner::read(file)), read_json(file).unwrap());
    }
}
