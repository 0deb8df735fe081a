//! Turns a list of stored names into both conversions.

/// A struct as an object. Each field is stored under its own name, or under the one after `as`.
///
/// An `#[optional]` field is left out while it has its default. An `#[inline]` one has its fields among these.
/// An `#[unstored]` one is read as its default.
macro_rules! object {
    ($type:ty { $($(#[$layout:ident])? $field:ident $(as $name:literal)?),* $(,)? }) => {
        impl Stored for $type {
            fn to_json(&self) -> anyhow::Result<serde_json::Value> {
                let mut fields = serde_json::Map::new();
                $(field!(write $($layout)?, fields, name!($field $($name)?), &self.$field);)*
                Ok(fields.into())
            }

            fn from_json(json: &serde_json::Value) -> anyhow::Result<Self> {
                Ok(Self { $($field: field!(read $($layout)?, json, name!($field $($name)?))),* })
            }
        }
    };
}

/// An enum, with each variant's stored name after `as`. Its fields are as an object's.
macro_rules! variants {
    ($type:ty {
        $($variant:ident $(($inner:ident))? $({ $($(#[$layout:ident])? $field:ident $(as $name:literal)?),* })? as $tag:literal),* $(,)?
    }) => {
        impl Stored for $type {
            fn to_json(&self) -> anyhow::Result<serde_json::Value> {
                Ok(match self {
                    $(Self::$variant $(($inner))? $({ $($field),* })? => {
                        variant!($tag $(, $inner.to_json()?)? $(, {
                            let mut fields = serde_json::Map::new();
                            $(field!(write $($layout)?, fields, name!($field $($name)?), $field);)*
                            fields
                        })?)
                    })*
                })
            }

            fn from_json(json: &serde_json::Value) -> anyhow::Result<Self> {
                Ok(match form::variant_of(json)? {
                    $(($tag, _body) => Self::$variant
                        $(({
                            let $inner = form::read_field(json, $tag)?;
                            $inner
                        }))?
                        $({ $($field: field!(read $($layout)?, _body, name!($field $($name)?))),* })?,)*
                    (other, _) => anyhow::bail!("`{other}` is unknown"),
                })
            }
        }
    };
}

macro_rules! variant {
    ($tag:literal) => {
        $tag.into()
    };
    ($tag:literal, $body:expr) => {
        serde_json::json!({ $tag: $body })
    };
}

macro_rules! name {
    ($field:ident) => {
        stringify!($field)
    };
    ($field:ident $name:literal) => {
        $name
    };
}

macro_rules! field {
    (write, $fields:ident, $name:expr, $value:expr) => {
        $fields.insert($name.into(), $value.to_json()?)
    };
    (read, $json:ident, $name:expr) => {
        form::read_field($json, $name)?
    };
    (write optional, $fields:ident, $name:expr, $value:expr) => {
        if !form::is_default($value) {
            field!(write, $fields, $name, $value);
        }
    };
    (read optional, $json:ident, $name:expr) => {
        if $json.get($name).is_some() { field!(read, $json, $name) } else { Default::default() }
    };
    (write unstored, $fields:ident, $name:expr, $value:expr) => {
        ()
    };
    (read unstored, $json:ident, $name:expr) => {
        Default::default()
    };
    (write inline, $fields:ident, $name:expr, $value:expr) => {
        $fields.extend(serde_json::from_value::<serde_json::Map<_, _>>($value.to_json()?)?)
    };
    (read inline, $json:ident, $name:expr) => {
        Stored::from_json($json)?
    };
}
