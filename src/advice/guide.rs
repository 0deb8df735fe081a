//! The CUDA guide: a short section for each technique and each architecture.

use anyhow::{Result, anyhow};
use include_dir::{Dir, include_dir};
use kopt_harness::spec::DeviceInfo;

use crate::journal::Move;

static SECTIONS: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/advice/guide");

pub(crate) fn names() -> Vec<&'static str> {
    SECTIONS.files().filter_map(|file| file.path().file_stem()?.to_str()).collect()
}

/// By its own name, or by a move's.
pub(crate) fn section(topic: &str) -> Result<&'static str> {
    let text = |name: &str| SECTIONS.get_file(format!("{name}.md"))?.contents_utf8();
    text(&topic.trim().to_lowercase().replace([' ', '_'], "-"))
        .or_else(|| text(Move::named_in(topic)?.section()))
        .map(str::trim_end)
        .ok_or_else(|| anyhow!("the guide has no section `{topic}`; it has {}", names().join(", ")))
}

pub(crate) fn for_card(device: &DeviceInfo) -> Option<&'static str> {
    let name = match device.compute_capability.number() {
        _ if device.emulated => return None,
        ..80 => return None,
        80..89 => "ampere",
        89 => "ada",
        90..100 => "hopper",
        100.. => "blackwell",
    };
    section(name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_move_has_a_section() {
        assert!(Move::ALL.iter().all(|each| names().contains(&each.section())));
        assert_eq!(section("Shared memory").unwrap(), section("stage").unwrap());
        assert!(section("../mod").unwrap_err().to_string().contains("hopper"));
    }
}
