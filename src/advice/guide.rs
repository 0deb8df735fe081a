//! A language's guide: a short section for each technique, kind of operation and architecture.

use anyhow::{Result, anyhow};
use indexmap::IndexSet;
use kopt_harness::lang::Language;
use kopt_harness::spec::{DeviceInfo, Operation};

use crate::journal::Move;
use crate::workload::Outline;

/// Of all the sections that a workload's operations bring.
const MOST_BYTES: usize = 16 << 10;
/// Each one's first compute capability, and its section.
const ARCHITECTURES: [(u32, &str); 5] =
    [(75, "turing"), (80, "ampere"), (89, "ada"), (90, "hopper"), (100, "blackwell")];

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
    section(language, architecture_of(device)?).ok()
}

fn architecture_of(device: &DeviceInfo) -> Option<&'static str> {
    let number = device.compute_capability.number();
    ARCHITECTURES.iter().rfind(|(first, _)| !device.emulated && number >= *first).map(|(_, name)| *name)
}

/// Without those on other cards' architectures.
pub(crate) fn names_for(language: &Language, device: &DeviceInfo) -> Vec<&'static str> {
    let is_foreign = |name: &str| {
        ARCHITECTURES.iter().any(|(_, each)| *each == name) && architecture_of(device) != Some(name)
    };
    names(language).into_iter().filter(|name| !is_foreign(name)).collect()
}

/// What the operations call for before anything is measured, the weightiest first and as much as fits.
pub(crate) fn for_operations(language: &Language, outline: &Outline) -> Vec<&'static str> {
    let mut room = MOST_BYTES;
    let texts = topics(outline).into_iter().filter_map(|topic| section(language, topic).ok());
    texts.filter(|text| room.checked_sub(text.len()).map(|left| room = left).is_some()).collect()
}

fn topics(outline: &Outline) -> IndexSet<&'static str> {
    use Operation::*;
    let Some((&main, others)) = outline.operations.split_first() else { return IndexSet::new() };
    let own = |operation| match operation {
        Product | Attention => Some("products"),
        Convolution => Some("convolution"),
        MatrixVector | CachedAttention => Some("decoding"),
        Depthwise => Some("depthwise"),
        LayerNorm | RmsNorm | GroupNorm | BatchNorm => Some("normalization"),
        // Beside heavier work, the rest are fused into it.
        _ if operation != main => None,
        Pooling | Resampling => Some("depthwise"),
        Softmax | CrossEntropy | Reduction | ColumnReduction | Scan => Some("reductions"),
        Indexing => Some("coalescing"),
        Elementwise => Some("vectors"),
        Sorting => None,
    };
    let folds = |operation: &Operation| {
        matches!(operation, Reduction | ColumnReduction | Pooling | CrossEntropy)
            || (*operation != main
                && matches!(operation, Softmax | LayerNorm | RmsNorm | GroupNorm | BatchNorm))
    };
    let first = [
        own(main),
        outline.operations.iter().any(folds).then_some("algebra"),
        outline.has_backward.then_some("backward"),
        (main == Convolution).then_some("products"),
    ];
    first.into_iter().chain(others.iter().map(|other| own(*other))).flatten().collect()
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::CUDA;

    use super::*;

    #[test]
    fn operations_bring_their_sections_within_a_bound() {
        let outline = |operations: &str, has_backward| Outline {
            operations: serde_json::from_value(operations.split_whitespace().collect()).unwrap(),
            has_backward,
            product_type: kopt_harness::spec::ProductType::Half,
        };
        let cases = [
            ("convolution group_norm elementwise", false, "convolution algebra products normalization"),
            ("product elementwise", false, "products"),
            ("product cross_entropy", true, "products algebra backward"),
            ("matrix_vector rms_norm", false, "decoding algebra normalization"),
            ("rms_norm", true, "normalization backward"),
            ("pooling", false, "depthwise algebra"),
            ("column_reduction", false, "reductions algebra"),
            ("indexing elementwise", false, "coalescing"),
            ("elementwise", false, "vectors"),
            ("", false, ""),
        ];
        for (operations, has_backward, wanted) in cases {
            let outline = outline(operations, has_backward);
            assert_eq!(Vec::from_iter(topics(&outline)).join(" "), wanted);
            let texts = Vec::from_iter(wanted.split_whitespace().map(|name| section(&CUDA, name).unwrap()));
            assert_eq!(for_operations(&CUDA, &outline), texts, "{operations}: they must all fit");
        }
        let network = outline("convolution depthwise batch_norm matrix_vector pooling", true);
        assert!(for_operations(&CUDA, &network).concat().len() <= MOST_BYTES);
    }

    #[test]
    fn a_card_is_offered_no_other_architectures_section() {
        let cases =
            [(70, ""), (75, "turing"), (86, "ampere"), (89, "ada"), (90, "hopper"), (120, "blackwell")];
        for (number, wanted) in cases {
            let device = DeviceInfo::typical(kopt_harness::spec::ComputeCapability::from_number(number));
            let offered = names_for(&CUDA, &device);
            let own = ARCHITECTURES.iter().map(|(_, name)| *name).filter(|name| offered.contains(name));
            assert_eq!(String::from_iter(own), wanted);
            assert_eq!(for_card(&CUDA, &device), section(&CUDA, wanted).ok());
        }
    }

    #[test]
    fn every_move_has_a_section() {
        for language in kopt_harness::lang::LANGUAGES {
            assert!(Move::all_in(language).all(|each| names(language).contains(&each.section())));
        }
        assert_eq!(section(&CUDA, "Shared memory").unwrap(), section(&CUDA, "stage").unwrap());
        assert!(section(&CUDA, "../mod").unwrap_err().to_string().contains("hopper"));
    }
}
