//! The names under which values are stored, apart from the live types and their serde forms.
//!
//! `run.rs` and `results.rs` declare the format. A live field or variant that they do not list is a compile error.
//! To rename one, keep its stored name: `new_name as "old_name"`.

#[macro_use]
mod macros;

mod form;
mod results;
mod run;
#[cfg(test)]
mod tests;

use anyhow::Result;
use serde_json::Value;

use super::event::{Entry, Event, Stamp};
pub(super) use form::Stored;
use form::{read_field, variant_of};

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

const STAMP: &str = "clock_seconds";

/// A `settings` line holds a config's `optimizer` object and nothing else, so it has no time.
pub(super) fn write_line(event: &Event, stamp: Option<Stamp>) -> Result<Value> {
    let mut line = event.to_json()?;
    if let Some(stamp) = stamp.filter(|_| !matches!(event, Event::Settings(_))) {
        let kind = variant_of(&line)?.0.to_owned();
        line[kind][STAMP] = stamp.to_json()?;
    }
    Ok(line)
}

pub(super) fn read_line(line: &Value) -> Result<Entry> {
    Ok(Entry { event: Event::from_json(line)?, stamp: read_field(variant_of(line)?.1, STAMP).ok() })
}
