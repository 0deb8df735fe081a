//! A language's guide: a short section for each technique and each architecture.

use anyhow::{Result, anyhow};
use kopt_harness::lang::Language;
use kopt_harness::spec::DeviceInfo;

use crate::journal::Move;

pub(crate) fn names(language: &Language) -> Vec<&'static str> {
    language.guide.files().filter_map(|file| file.path().file_stem()?.to_str()).collect()
}

/// By its own name, or by a move's.
pub(crate) fn section(language: &Language, topic: &str) -> Result<&'static str> {
    let text = |name: &str| language.guide.get_file(format!("{name}.md"))?.contents_utf8();
    text(&topic.trim().to_lowercase().replace([' ', '_'], "-"))
        .or_else(|| text(Move::named_in(topic)?.section()))
        .map(str::trim_end)
        .ok_or_else(|| anyhow!("the guide has no section `{topic}`; it has {}", names(language).join(", ")))
}

pub(crate) fn for_card(language: &Language, device: &DeviceInfo) -> Option<&'static str> {
    let name = match device.compute_capability.number() {
        _ if device.emulated => return None,
        ..80 => return None,
        80..89 => "ampere",
        89 => "ada",
        90..100 => "hopper",
        100.. => "blackwell",
    };
    section(language, name).ok()
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::CUDA;

    use super::*;

    #[test]
    fn every_move_has_a_section() {
        assert!(Move::ALL.iter().all(|each| names(&CUDA).contains(&each.section())));
        assert_eq!(section(&CUDA, "Shared memory").unwrap(), section(&CUDA, "stage").unwrap());
        assert!(section(&CUDA, "../mod").unwrap_err().to_string().contains("hopper"));
    }
}
