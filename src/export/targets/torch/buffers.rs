//! A variant's scratch and launches, in the package's numbering of buffers.

use serde_json::{Value, json};

use super::{list, text};

pub(super) struct Buffers<'a> {
    /// The package's number for each of the signature's tensors, and then for each scratch.
    pub numbers: Vec<usize>,
    /// By the package's numbers.
    pub variables: Vec<String>,
    /// The variables of the scalars that a plan does not fix, each with its place among the caller's.
    pub varying: Vec<(usize, &'a str)>,
}

impl Buffers<'_> {
    pub(super) fn number(&self, slot: &Value) -> usize {
        self.numbers[count(slot)]
    }
}

/// Describes a launch, given its variant's tensor maps. The result lists the `buffers` that it takes.
pub(super) type Step = fn(&Value, &[Value], &Buffers) -> Value;

pub(super) fn count(value: &Value) -> usize {
    value.as_u64().unwrap_or_default() as usize
}

pub(super) fn phase(item: &Value) -> &'static str {
    match [&item["forward"], &item["backward"], &item["prepares"], &item["prepared"]].map(|is| is == true) {
        [true, true, ..] => "SAVED",
        [_, true, ..] => "BACKWARD",
        [.., true, _] | [.., true] => "PREPARE",
        _ => "RUN",
    }
}

pub(super) fn variant(number: usize, variant: &Value, buffers: &Buffers, describe: Step) -> Value {
    let piece = |each: &Value| json!({"bytes": each["bytes"], "zeroed": each["zeroed"], "type": each["type"], "phases": phase(each)});
    let scratch = Vec::from_iter(list(&variant["scratch"]).iter().map(piece));
    let mut maps = list(&variant["maps"]).to_vec();
    maps.iter_mut().for_each(|map| map["buffer"] = buffers.number(&map["buffer"]).into());
    let (mut steps, mut gaps, mut read_back) = (Vec::new(), Vec::new(), Vec::new());
    for launch in list(&variant["launches"]) {
        if launch["kernel"].is_null() {
            gaps.push(format!("({})", text(&launch["test"])));
            continue;
        }
        let step = describe(launch, &maps, buffers);
        if launch["backward"] == true {
            read_back.extend_from_slice(list(&step["buffers"]));
        }
        steps.push(step);
    }
    let saved = json!(Vec::from_iter(scratch.iter().filter(|each| each["phases"] == "SAVED"))).to_string();
    json!({
        "number": number,
        "title": variant["title"],
        "scratch": scratch,
        "saved": saved,
        "maps": maps,
        "steps": steps,
        "gaps": gaps,
        "read_back": read_back,
    })
}
