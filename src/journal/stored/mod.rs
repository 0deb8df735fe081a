//! The names under which values are stored, apart from the live types and their serde forms.
//!
//! `run.rs` and `results.rs` declare the format. A live field or variant that they do not list is a compile error.
//! To rename one, keep its stored name: `new_name as "old_name"`.

#[macro_use]
mod macros;

mod form;
mod line;
mod results;
mod run;
#[cfg(test)]
mod tests;

pub(super) use form::Stored;
pub(super) use line::{read_line, write_line};

/// For `#[serde(with)]`, where another stored file holds one of these types.
pub(crate) mod as_stored {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Stored;

    pub(crate) fn serialize<S: Serializer>(value: &impl Stored, to: S) -> Result<S::Ok, S::Error> {
        value.to_json().map_err(ser::Error::custom)?.serialize(to)
    }

    pub(crate) fn deserialize<'de, T: Stored, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::from_json(&Deserialize::deserialize(from)?).map_err(de::Error::custom)
    }
}
