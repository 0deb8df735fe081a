//! The values of variables that are named like credentials.
//!
//! Such a value may be an ordinary word that a kernel uses too. So all of them are taken out of messages, but
//! only those that look like keys out of other text. A source is never changed: one that holds a key is refused.

use std::cmp::Reverse;

pub(crate) const REDACTED: &str = "[redacted]";
/// Shorter values are placeholders such as `none`, and replacing them would mangle ordinary text.
const MIN_SECRET_CHARS: usize = 8;
const MIN_KEY_CHARS: usize = 16;
/// Between digits, small letters and capitals. A name such as `layernorm_bf16_v2` has few.
const MIN_KEY_CHANGES: usize = 6;

/// Each value with its variable's name. Has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub(crate) fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        Self::named(values.into_iter().map(|value| ("", value)))
    }

    pub(super) fn named<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let all = variables.into_iter().map(|(name, value)| (name.to_owned(), value.trim().to_owned()));
        let mut long = Vec::from_iter(all.filter(|(_, value)| value.chars().count() >= MIN_SECRET_CHARS));
        // Longest first, or a secret that contains another would be left half visible.
        long.sort_by_key(|(_, value)| Reverse(value.len()));
        Self(long)
    }

    /// For a message.
    pub(crate) fn redact(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (_, value)| text.replace(value, REDACTED))
    }

    /// For text that may quote a source.
    pub(crate) fn redact_keys(&self, text: &str) -> String {
        self.keys().fold(text.to_owned(), |text, (_, value)| text.replace(value, REDACTED))
    }

    /// The variable whose key is in the text.
    pub(crate) fn key_in(&self, text: &str) -> Option<&str> {
        self.keys().find(|(_, value)| text.contains(value)).map(|(name, _)| name.as_str())
    }

    fn keys(&self) -> impl Iterator<Item = &(String, String)> {
        self.0.iter().filter(|(_, value)| looks_like_a_key(value))
    }
}

fn looks_like_a_key(value: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric)
            && (pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
                || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()))
    };
    // Kernels are full of 64-bit constants.
    let is_constant = value.starts_with("0x") && value.len() <= "0x0123456789abcdefULL".len();
    value.len() >= MIN_KEY_CHARS
        && !is_constant
        && (value.starts_with("sk-")
            || value.as_bytes().windows(2).filter(is_change).count() >= MIN_KEY_CHANGES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_hidden_only_in_messages_and_keys_everywhere() {
        let words = ["layernorm", "layernorm_fwd_bf16_v2", "__syncthreads();", "0x9E3779B97F4A7C15"];
        let keys =
            ["sk-made-up-1234567890", "hf_QmZxTbWvLkRnPsYdGcHa", "3f2b8c1e-9a4d-47e6-b0c5-71d2e8a6f394"];
        let secrets = Secrets::named(words.into_iter().chain(keys).map(|value| ("A_KEY", value)));
        for word in words {
            assert_eq!((secrets.redact(word), secrets.redact_keys(word)), (REDACTED.into(), word.into()));
            assert_eq!(secrets.key_in(word), None);
        }
        for key in keys {
            assert_eq!((secrets.redact_keys(key), secrets.key_in(key)), (REDACTED.into(), Some("A_KEY")));
        }
    }
}
