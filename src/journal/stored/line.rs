//! A line of the journal: an event, with its time among its fields.

use anyhow::Result;
use serde_json::Value;

use super::form::{Stored, read_field, variant_of};
use crate::journal::event::{Entry, Event, Stamp};

const STAMP: &str = "clock_seconds";

/// A `settings` line holds a config's `optimizer` object and nothing else, so it has no time.
pub(in crate::journal) fn write_line(event: &Event, stamp: Option<Stamp>) -> Result<Value> {
    let mut line = event.to_json()?;
    if let Some(stamp) = stamp.filter(|_| !matches!(event, Event::Settings(_))) {
        let kind = variant_of(&line)?.0.to_owned();
        line[kind][STAMP] = stamp.to_json()?;
    }
    Ok(line)
}

pub(in crate::journal) fn read_line(line: &Value) -> Result<Entry> {
    Ok(Entry { event: Event::from_json(line)?, stamp: read_field(variant_of(line)?.1, STAMP).ok() })
}
