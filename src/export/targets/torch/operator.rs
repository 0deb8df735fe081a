//! Sorts a workload's operands into the groups that the package works with.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use kopt_harness::spec::words;
use serde_json::{Value, json};

use super::buffers::{Buffers, phase, variant};
use super::{cubins, list, text, triton};

/// `values` are those that every target gets.
pub(super) fn of(values: &Value) -> Result<Value> {
    let tensors = list(&values["tensors"]);
    let group = |is_gradient: bool, is_given: bool| {
        let is_in =
            |each: &&Value| each["gradient_of"].is_string() == is_gradient && each["is_given"] == is_given;
        Vec::from_iter(tensors.iter().filter(is_in))
    };
    let (given, made) = (group(false, true), group(false, false));
    let (incoming, outgoing) = (group(true, true), group(true, false));
    ensure!(!given.is_empty(), "a PyTorch operator needs an input tensor\nhelp: export --to cpp");
    let place = |among: &[&Value], name: &Value| among.iter().position(|each| each["name"] == *name);
    let places_of = |gradients: &[&Value], among: &[&Value]| -> Result<Vec<usize>> {
        let found = gradients.iter().map(|each| place(among, &each["gradient_of"]));
        found.collect::<Option<_>>().context("a gradient is not that of an input or a new output")
    };
    let given_that = |key: &str| Vec::from_iter((0..given.len()).filter(|at| given[*at][key] == true));

    let scalars = Vec::from_iter(list(&values["scalars"]).iter().filter(|each| each["found_in"].is_null()));
    let planned = planned_names(values);
    let (mut sizes, mut key) = (Vec::new(), Vec::new());
    for size in list(&values["sizes"]).iter().filter(|size| planned.contains(text(&size["variable"]))) {
        let (part, source) = match place(&given, &size["found_in"]["tensor"]) {
            Some(at) => (format!("tensors[{at}].shape"), format!("[{}]", size["found_in"]["axis"])),
            None => (format!("scalars[{}]", json!(place(&scalars, &size["name"]))), String::new()),
        };
        sizes.push(json!({"variable": size["variable"], "source": format!("{part}{source}")}));
        key.extend((!key.contains(&part)).then_some(part));
    }

    let (has_cubins, saved_types) = (values["has_cubins"] == true, saved_types(values));
    let first_scratch = given.len() + made.len() + saved_types.len();
    let variables = || scalars.iter().map(|each| text(&each["variable"]));
    // The cubins of a Triton file may differ in their scratch.
    let buffers = |variant: &Value| {
        let (scratch, blank) = (Vec::from_iter(list(&variant["scratch"])), json!({"variable": "_"}));
        let all =
            [&given[..], &made, &vec![&blank; saved_types.len()], &scratch, &incoming, &outgoing].concat();
        let number = |tensor: &Value| all.iter().position(|each| each["variable"] == tensor["variable"]);
        Buffers {
            numbers: tensors.iter().chain(scratch.iter().copied()).filter_map(number).collect(),
            variables: all.iter().map(|each| text(&each["variable"]).into()).collect(),
            varying: variables().enumerate().filter(|(_, name)| !planned.contains(name)).collect(),
        }
    };
    let step = if has_cubins { cubins::step } else { triton::step };
    let numbered = list(&values["variants"]).iter().enumerate();
    let variants = Vec::from_iter(numbered.map(|(number, each)| variant(number, each, &buffers(each), step)));
    let is_read_back =
        |number: &usize| variants.iter().any(|it| list(&it["read_back"]).contains(&json!(number)));
    let returned = given.len() + made.len();
    let saved = (0..returned).filter(is_read_back).chain(returned..first_scratch);

    let taken = [given.as_slice(), &scalars].concat();
    Ok(json!({
        "given": given,
        "made": made,
        "incoming": incoming,
        "outgoing": outgoing,
        "scalars": scalars,
        "taken": taken,
        "sizes": sizes,
        "key": key,
        "changed": given_that("is_output"),
        "constant": given_that("is_constant"),
        "incoming_of": places_of(&incoming, &made)?,
        "outgoing_of": places_of(&outgoing, &given)?,
        "saved": Vec::from_iter(saved),
        "saved_types": saved_types,
        "buffers": buffers(&values["variants"][0]).variables,
        // Training changes the constant inputs.
        "prepares": values["prepares"] == true && incoming.is_empty(),
        "variants": variants,
    }))
}

/// Of the tensors that hold scratch for the backward pass. Cubins take addresses, so one block serves them.
fn saved_types(values: &Value) -> Vec<&str> {
    let saved = |variant| list(variant).iter().filter(|each| phase(each) == "SAVED");
    if values["has_cubins"] == false {
        return saved(&values["variants"][0]["scratch"]).map(|each| text(&each["type"])).collect();
    }
    let mut all = list(&values["variants"]).iter().flat_map(|variant| saved(&variant["scratch"]));
    Vec::from_iter(all.next().map(|_| "uint8"))
}

/// Every name that a plan depends on. Any other scalar is only passed on, and may change from call to call.
fn planned_names(values: &Value) -> HashSet<&str> {
    let mut open = vec![&values["routes"]];
    open.extend(list(&values["tensors"]).iter().flat_map(|tensor| [&tensor["shape"], &tensor["strides"]]));
    for variant in list(&values["variants"]) {
        open.extend(list(&variant["scratch"]).iter().map(|each| &each["bytes"]).chain([&variant["maps"]]));
        for launch in list(&variant["launches"]) {
            open.extend([&launch["test"], &launch["geometry"], &launch["options"]]);
            open.extend((launch["prepares"] == true).then(|| &launch["arguments"]));
        }
    }
    let mut names = HashSet::new();
    while let Some(value) = open.pop() {
        match value {
            Value::String(code) => names.extend(words(code)),
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values()),
            _ => {}
        }
    }
    list(&values["floats"]).iter().for_each(|float| _ = names.remove(text(&float["variable"])));
    names
}
