//! A package that holds Triton's source, and launches it through Triton.

use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::buffers::{Buffers, count, phase};
use super::{list, text};

pub(super) static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/torch/triton/package");

/// A launch as Python states it. `maps` are its variant's, with their buffers numbered.
pub(super) fn step(launch: &Value, maps: &[Value], buffers: &Buffers) -> Value {
    let (mut read, mut own_maps) = (Vec::new(), Vec::new());
    let mut argument = |argument: &Value| {
        let (given, kind) = (text(&argument["value"]), text(&argument["kind"]));
        match kind {
            "buffer" => {
                read.push(buffers.number(&argument["value"]));
                buffers.variables[buffers.number(&argument["value"])].clone()
            }
            "map" => {
                for map in maps.iter().filter(|map| map["slot"] == argument["value"]) {
                    let mut map = map.clone();
                    read.push(count(&map["buffer"]));
                    map["base"] = buffers.variables[count(&map["buffer"])].as_str().into();
                    own_maps.push(map);
                }
                format!("map{}", argument["value"])
            }
            _ if argument["is_null"] == true => "None".into(),
            _ if argument["is_boolean"] == true => match given {
                "0" => "False".into(),
                "1" => "True".into(),
                _ => format!("bool({given})"),
            },
            _ if argument["is_constexpr"] == true => given.into(),
            _ if argument["is_integer"] == true && given == "1" => "Fixed(1)".into(),
            // The caller may have given an integer.
            _ if argument["is_integer"] == false && given.starts_with("s_") => format!("float({given})"),
            _ => given.into(),
        }
    };
    let arguments = Vec::from_iter(list(&launch["arguments"]).iter().map(&mut argument));
    // An option cannot be symbolic.
    let option = |pair: &Value| match (text(&pair[0]), text(&pair[1])) {
        (name, value) if value.parse::<i64>().is_ok() => format!("{name}={value}"),
        (name, value) => format!("{name}=int({value})"),
    };
    let cooperative = (launch["cooperative"] == true).then(|| "launch_cooperative_grid=True".into());
    json!({
        "phase": phase(launch),
        "test": launch["test"],
        "function": launch["function"],
        "grid": list(&launch["geometry"])[..3],
        "maps": own_maps,
        "arguments": arguments,
        "options": Vec::from_iter(list(&launch["options"]).iter().map(option).chain(cooperative)),
        "buffers": read,
    })
}
