//! The values of variables that are named like credentials.
//!
//! Such a value may be an ordinary word that a kernel uses too. So all of them are taken out of messages, but
//! only those that look like keys out of other text. A source is never changed: one that holds a key is refused.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::Value;

use super::address::{self, REDACTED, looks_like_a_key};
use super::plain::printable;

/// Shorter values are placeholders such as `none`, and replacing them would mangle ordinary text.
const MIN_SECRET_CHARS: usize = 8;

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

    /// With these values too.
    pub(crate) fn and<'a>(&'a self, values: impl IntoIterator<Item = &'a str>) -> Self {
        let own = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        Self::named(own.chain(values.into_iter().map(|value| ("a command", value))))
    }

    /// A message, which may quote a server or a command, as it may be shown and stored.
    pub(crate) fn clean_message(&self, text: &str) -> String {
        // Dropping a control code can put a key together.
        address::without_queries(&self.redact(&printable(&self.redact(text))))
    }

    /// A result as it may be shown. Its names, paths and sources stay as they are.
    pub(crate) fn clean_result(&self, text: &str) -> String {
        self.redact_keys(&printable(&self.redact_keys(text)))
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

/// Cleans the text within JSON, and leaves its form alone.
/// Cleaning the serialized text instead would miss what JSON escapes, and break names and numbers.
pub(crate) fn clean_json(
    value: &impl Serialize,
    clean: &dyn Fn(&str) -> String,
) -> serde_json::Result<Value> {
    fn visit(value: &mut Value, clean: &dyn Fn(&str) -> String) {
        match value {
            Value::String(text) => *text = clean(text),
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, clean)),
            Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, clean)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    let mut value = serde_json::to_value(value)?;
    visit(&mut value, clean);
    Ok(value)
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
