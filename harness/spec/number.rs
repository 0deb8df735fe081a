//! A scalar's value, which keeps all 64 bits of an integer.

use std::fmt;

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i128),
    Float(f64),
}

pub type Scalars = IndexMap<String, Number>;

/// `rows=3, cols=1032`
pub fn describe_scalars(scalars: &Scalars) -> String {
    scalars.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::Int(value) => value.try_into().ok(),
            Self::Float(_) => None,
        }
    }

    /// The same value as `dtype` holds it. Floats may round; nothing may wrap or overflow.
    pub fn convert(self, dtype: DType) -> Result<Self> {
        let Some((least, greatest)) = dtype.integer_range() else {
            let held = dtype.decode(&Self::Float(self.as_f64()).to_bytes(dtype))[0];
            ensure!(held.is_finite() || !self.as_f64().is_finite(), "{self} is too large for {dtype}");
            return Ok(Self::Float(self.as_f64()));
        };
        let value = match self {
            Self::Int(value) => value,
            Self::Float(value) if value.fract() == 0.0 => value as i128,
            Self::Float(value) => bail!("{value} is not a whole number, so it cannot be passed as {dtype}"),
        };
        ensure!((least..=greatest).contains(&value), "{self} does not fit in {dtype}");
        Ok(Self::Int(value))
    }

    /// The little-endian bytes of a value that [`Number::convert`] returned.
    pub fn to_bytes(self, dtype: DType) -> Vec<u8> {
        match self {
            Self::Int(value) if !dtype.is_float() => value.to_le_bytes()[..dtype.size()].to_vec(),
            _ => {
                let mut bytes = vec![0; dtype.size()];
                dtype.encode(&[self.as_f64()], &mut bytes);
                bytes
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Int(value) if value < 0 => to.serialize_i64(value as i64),
            Self::Int(value) => to.serialize_u64(value as u64),
            Self::Float(value) => to.serialize_f64(value),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::Bool(value) => Ok(Self::Int(value.into())),
            serde_json::Value::Number(number) => {
                let int = number.as_i64().map(i128::from).or(number.as_u64().map(i128::from));
                Ok(int.map_or_else(|| Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Int))
            }
            other => Err(de::Error::custom(format!("expected a number, not {other}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_never_wraps() {
        assert_eq!(Number::Float(4.0).convert(DType::Int32).unwrap(), Number::Int(4));
        assert!(Number::Float(4.5).convert(DType::Int32).is_err());
        assert!(Number::Int(1 << 31).convert(DType::Int32).is_err());
        assert!(Number::Int(-1).convert(DType::Uint64).is_err());
        assert!(Number::Float(1e39).convert(DType::Float32).is_err());
    }

    #[test]
    fn the_largest_u64_survives_json() {
        let number: Number = serde_json::from_str("18446744073709551615").unwrap();
        assert_eq!(number.to_bytes(DType::Uint64), [0xFF; 8]);
        assert_eq!(serde_json::to_string(&number).unwrap(), "18446744073709551615");
    }
}
