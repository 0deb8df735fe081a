//! Reads just enough of Itanium-mangled symbols to name a variable.

/// A variable's name, as far as its symbol gives it.
#[derive(Debug, PartialEq)]
pub(super) struct Name<'a> {
    /// The outermost scope, or the variable itself at file scope.
    pub(super) root: &'a str,
    pub(super) identifier: &'a str,
    /// The scopes and the identifier. Absent inside a function or a template.
    pub(super) path: Option<Vec<&'a str>>,
}

impl<'a> Name<'a> {
    pub(super) fn of(symbol: &'a str) -> Self {
        let Some(mangled) = symbol.strip_prefix("_Z") else {
            return Self { root: symbol, identifier: symbol, path: Some(vec![symbol]) };
        };
        let mut rest = mangled.trim_start_matches(['Z', 'N', 'K', 'L']);
        let mut path = Vec::new();
        if let Some(after) = rest.strip_prefix("St") {
            path.push("std");
            rest = after;
        }
        while let Some((part, after)) = source_name(rest.trim_start_matches('L')) {
            // NVRTC wraps names of internal linkage in namespaces that the source cannot spell.
            if !part.starts_with("_INTERNAL_") && !part.starts_with("_GLOBAL__N") {
                path.push(part);
            }
            rest = after;
        }
        let root = path.first().copied().unwrap_or(symbol);
        let leading = path.last().copied().unwrap_or(symbol);
        if !mangled.starts_with('Z') && matches!(rest, "" | "E") {
            return Self { root, identifier: leading, path: Some(path) };
        }
        Self { root, identifier: trailing_name(rest).unwrap_or(leading), path: None }
    }
}

/// Splits `3abcREST` into `abc` and `REST`.
fn source_name(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    rest.split_at_checked(text[..text.len() - rest.len()].parse().ok()?)
}

/// The name that ends a symbol, after its function or its class's template arguments.
fn trailing_name(text: &str) -> Option<&str> {
    text.match_indices('E').find_map(|(at, _)| {
        let (name, rest) = source_name(&text[at + 1..])?;
        let is_discriminator = rest.chars().all(|c| c == '_' || c.is_ascii_digit());
        (rest == "E" || is_discriminator).then_some(name)
    })
}

/// The `int` template arguments in a symbol, which are spelled `Li5E`.
pub(super) fn integer_arguments(symbol: &str) -> impl Iterator<Item = u32> {
    symbol.split("Li").skip(1).filter_map(|rest| rest.split_once('E')?.0.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_named_in_every_kind_of_scope() {
        let cases = [
            ("count", "count", "count", Some("count")),
            ("_ZN2ns2nwE", "ns", "nw", Some("ns::nw")),
            ("_ZN12_INTERNAL_ab3cub4sizeE", "cub", "size", Some("cub::size")),
            ("_ZZ1kIfLi4EEvPT_iE5calls", "k", "calls", None),
            ("_ZZ4reluE5calls_0", "relu", "calls", None),
            ("_ZN4TileILi4EE4rowsE", "Tile", "rows", None),
            ("_Z5tableIfE", "table", "table", None),
        ];
        for (symbol, root, identifier, path) in cases {
            let path = path.map(|path| path.split("::").collect());
            assert_eq!(Name::of(symbol), Name { root, identifier, path });
        }
    }
}
