//! How numbers, texts, collections and fields are stored.

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use kopt_harness::lang::Language;
use kopt_harness::spec::{Number, Precision, Problem, Purpose, Timing};
use serde::Deserialize;
use serde_json::Value;

use crate::settings::Settings;

/// A value with a stored form.
pub(crate) trait Stored: Sized {
    fn to_json(&self) -> Result<Value>;
    fn from_json(json: &Value) -> Result<Self>;
}

macro_rules! as_serde_has_it {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn to_json(&self) -> Result<Value> {
                Ok(serde_json::to_value(self)?)
            }

            fn from_json(json: &Value) -> Result<Self> {
                Ok(Self::deserialize(json)?)
            }
        }
    )*};
}

as_serde_has_it!(bool, u32, u64, usize, i64, f64, [u32; 3], [f64; 2], String, Value);
as_serde_has_it!((String, i64), (i64, Option<f64>));
// Users write these in configs and cases, so their serde forms are documented formats already.
as_serde_has_it!(Settings, Problem, Purpose, Timing, Precision, Number);
// By its name.
as_serde_has_it!(&'static Language);

impl<T: Stored> Stored for Option<T> {
    fn to_json(&self) -> Result<Value> {
        self.as_ref().map_or(Ok(Value::Null), T::to_json)
    }

    fn from_json(json: &Value) -> Result<Self> {
        (!json.is_null()).then(|| T::from_json(json)).transpose()
    }
}

impl<T: Stored> Stored for Box<T> {
    fn to_json(&self) -> Result<Value> {
        T::to_json(self)
    }

    fn from_json(json: &Value) -> Result<Self> {
        T::from_json(json).map(Self::new)
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn to_json(&self) -> Result<Value> {
        self.iter().map(T::to_json).collect()
    }

    fn from_json(json: &Value) -> Result<Self> {
        json.as_array().context("expected a list")?.iter().map(T::from_json).collect()
    }
}

impl<T: Stored> Stored for IndexMap<String, T> {
    fn to_json(&self) -> Result<Value> {
        self.iter().map(|(name, value)| Ok((name, value.to_json()?))).collect()
    }

    fn from_json(json: &Value) -> Result<Self> {
        let fields = json.as_object().context("expected an object")?;
        fields.keys().map(|name| Ok((name.clone(), read_field(json, name)?))).collect()
    }
}

pub(super) fn read_field<T: Stored>(object: &Value, name: &str) -> Result<T> {
    let json = object.get(name).ok_or_else(|| anyhow!("`{name}` is missing"))?;
    T::from_json(json).with_context(|| format!("in `{name}`"))
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A variant is stored as its name, or as an object with that one key. Returns the name and what it holds.
pub(super) fn variant_of(json: &Value) -> Result<(&str, &Value)> {
    match json {
        Value::String(name) => Ok((name, &Value::Null)),
        Value::Object(fields) if let [(name, body)] = Vec::from_iter(fields)[..] => Ok((name, body)),
        _ => Err(anyhow!("expected a name, or an object with one key")),
    }
}
