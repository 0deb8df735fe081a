//! The kinds of value that real programs feed a kernel, each of which a tensor can opt out of.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValueKind {
    MinusInf,
    MinusZero,
    Ties,
    Empty,
    NearlyConstant,
    HugeChannel,
    MixedMagnitudes,
    MovedAlone,
    NonFinite,
    UnusedNan,
    Markers,
}

impl ValueKind {
    pub const ALL: [Self; 11] = [
        Self::MinusInf,
        Self::MinusZero,
        Self::Ties,
        Self::Empty,
        Self::NearlyConstant,
        Self::HugeChannel,
        Self::MixedMagnitudes,
        Self::MovedAlone,
        Self::NonFinite,
        Self::UnusedNan,
        Self::Markers,
    ];

    /// What such a tensor holds, to follow the word "with".
    pub fn words(self) -> &'static str {
        match self {
            Self::MinusInf => "-inf among logits",
            Self::MinusZero => "negative zeros",
            Self::Ties => "ties at scattered places",
            Self::Empty => "empty rows, masks or segments",
            Self::NearlyConstant => "nearly constant rows",
            Self::HugeChannel => "one huge channel",
            Self::MixedMagnitudes => "magnitudes mixed along an axis",
            Self::MovedAlone => "a scale or an offset that the other inputs lack",
            Self::NonFinite => "a NaN or an infinity",
            Self::UnusedNan => "NaN in elements that the reference never uses",
            Self::Markers => "the markers -1 and -100 among indices",
        }
    }

    /// Whether it makes near ties that rounding decides, so that even an integer output can move.
    pub(crate) fn makes_near_ties(self) -> bool {
        matches!(self, Self::NearlyConstant | Self::HugeChannel | Self::MixedMagnitudes | Self::MovedAlone)
    }
}

/// Its name in `skip_probes`.
impl fmt::Display for ValueKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
