//! A package that holds cubins, with each launch's arguments laid out for Python's `struct`.

use std::fmt::Write;

use include_dir::{Dir, include_dir};
use kopt_harness::spec::words;
use serde_json::{Value, json};

use super::buffers::{Buffers, count, phase};
use super::{list, text};

pub(super) static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/torch/cubins/package");

/// With each varying scalar read from the caller's.
fn reading(code: &str, buffers: &Buffers) -> String {
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let pieces = code.split_inclusive(is_break).map(|piece| {
        let word = piece.trim_end_matches(is_break);
        let found = buffers.varying.iter().find(|(_, name)| *name == word);
        found.map_or(piece.into(), |(at, _)| format!("scalars[{at}]{}", &piece[word.len()..]))
    });
    pieces.collect()
}

pub(super) fn step(launch: &Value, maps: &[Value], buffers: &Buffers) -> Value {
    let mut packed = Packed { format: "<".into(), ..Default::default() };
    list(&launch["arguments"]).iter().for_each(|argument| packed.add(argument, buffers));
    let mapped = maps.iter().filter(|map| packed.maps.contains(&count(&map["slot"])));
    let mut step = launch.clone();
    step["buffers"] = mapped.map(|map| count(&map["buffer"])).chain(packed.buffers.iter().copied()).collect();
    (step["phase"], step["packed"]) = (phase(launch).into(), json!(packed));
    step
}

#[derive(Default, serde::Serialize)]
struct Packed {
    format: String,
    bytes: usize,
    /// An expression for each item of the format.
    values: Vec<String>,
    /// As `name=expression`: those that are worked out once for a plan.
    constants: Vec<String>,
    /// An offset or a tensor map for each.
    parameters: Vec<String>,
    buffers: Vec<usize>,
    maps: Vec<usize>,
}

impl Packed {
    fn add(&mut self, argument: &Value, buffers: &Buffers) {
        if argument["kind"] == "map" {
            self.maps.push(count(&argument["value"]));
            return self.parameters.push(format!("maps[{}]", argument["value"]));
        }
        let start = self.bytes;
        self.parameters.push(start.to_string());
        if argument["kind"] == "struct" {
            for field in list(&argument["fields"]) {
                self.pad_to(start + count(&field["offset"]));
                self.add_value(field, buffers);
            }
        } else {
            self.add_value(argument, buffers);
        }
        self.pad_to((start + count(&argument["bytes"]).max(1)).next_multiple_of(8));
    }

    fn pad_to(&mut self, end: usize) {
        if end > self.bytes {
            _ = write!(self.format, "{}x", end - self.bytes);
            self.bytes = end;
        }
    }

    fn add_value(&mut self, argument: &Value, buffers: &Buffers) {
        self.bytes += count(&argument["bytes"]);
        if argument["kind"] == "buffer" {
            let number = buffers.number(&argument["value"]);
            self.buffers.push(number);
            self.format.push('Q');
            return self.values.push(format!("at[{number}]"));
        }
        let (dtype, given) = (text(&argument["type"]), text(&argument["value"]));
        let whole = if argument["is_integer"] == true { given.into() } else { format!("int({given})") };
        let (code, value) = match dtype {
            "bool" => ('?', given.into()),
            "float64" => ('d', given.into()),
            "float32" => ('f', given.into()),
            "float16" | "bfloat16" => ('H', format!("bits(torch.{dtype}, {given})")),
            "int8" => ('b', whole),
            "uint8" => ('B', whole),
            "int16" => ('h', whole),
            "uint16" => ('H', whole),
            "int32" => ('i', whole),
            "uint32" => ('I', whole),
            "int64" | "uint64" => ('Q', format!("{whole} % 2**64")),
            _ => ('B', format!("bits(torch.{dtype}, {given})")),
        };
        self.format.push(code);
        let reading = reading(&value, buffers);
        if reading != value || words(&value).count() == 1 {
            return self.values.push(reading);
        }
        let name = format!("constant{}", self.constants.len());
        self.constants.push(format!("{name}={value}"));
        self.values.push(name);
    }
}
