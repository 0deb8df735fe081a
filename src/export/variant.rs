//! One tuned configuration's scratch, tensor maps and launches, as the values that the templates take.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use kopt_harness::device::cuda::tensor_map_element;
use kopt_harness::lang::{Image, Parameter};
use kopt_harness::spec::{DType, Expr, Language, Passed, Problem, Variant, describe_tuned};
use serde_json::{Value, json};

use super::values::{float, type_name};

/// The order in which an export holds a variant's addresses and tensor maps.
struct Slots<'a> {
    buffers: IndexSet<&'a String>,
    maps: IndexSet<&'a String>,
    language: Language,
}

impl Slots<'_> {
    /// C++ converts arguments by itself, and so has no `parameter`.
    fn argument(&self, passed: &Passed, parameter: Option<&Parameter>) -> Result<Value> {
        let text = match passed {
            Passed::Buffer(name) => {
                return Ok(json!({"kind": "buffer", "value": self.buffers.get_index_of(name), "bytes": 8}));
            }
            Passed::TensorMap(name) => {
                return Ok(json!({"kind": "map", "value": self.maps.get_index_of(name)}));
            }
            Passed::Struct(given) => {
                let (bytes, laid_out) = match parameter {
                    Some(Parameter::Struct { bytes, fields }) => (*bytes, fields.as_slice()),
                    _ => (0, [].as_slice()),
                };
                let field = |(at, passed): (usize, &Passed)| {
                    let mut field = self.argument(passed, laid_out.get(at).map(|(_, field)| field))?;
                    field["offset"] = json!(laid_out.get(at).map(|(offset, _)| offset));
                    Ok(field)
                };
                let fields = given.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
                return Ok(json!({"kind": "struct", "bytes": bytes, "fields": fields}));
            }
            Passed::Null if self.language == Language::Cpp => "nullptr".into(),
            Passed::Null => {
                return self.argument(&Passed::Integer(0.into()), Some(&Parameter::Scalar(DType::Int64)));
            }
            Passed::FloatScalar(name) => format!("s_{name}"),
            Passed::Float(value) => float(*value, self.language),
            Passed::Integer(expr) => expr.written_in(self.language),
        };
        let dtype = if let Some(Parameter::Scalar(dtype)) = parameter { Some(*dtype) } else { None };
        Ok(json!({
            "kind": "scalar",
            "value": text,
            "type": dtype.map(|dtype| type_name(dtype, self.language)).transpose()?,
            "bytes": dtype.map(DType::size),
            "is_integer": matches!(passed, Passed::Integer(_)),
        }))
    }
}

pub(super) fn values(
    problem: &Problem,
    variant: &Variant,
    image: Option<&Image>,
    language: Language,
) -> Result<Value> {
    let write = |expr: &Expr| expr.written_in(language);
    let each = |list: &[Expr]| list.iter().map(write).collect::<Vec<_>>();
    let tensors = problem.signature.tensors().map(|tensor| &tensor.name);
    let buffers: IndexSet<&String> = tensors.chain(variant.scratch.iter().map(|(name, ..)| name)).collect();
    let passed = variant.launches.iter().flat_map(|launch| &launch.arguments);
    let map_names: IndexSet<&String> = passed
        .filter_map(|argument| if let Passed::TensorMap(name) = argument { Some(name) } else { None })
        .collect();

    let slots = Slots { buffers, maps: map_names, language };
    let preparing = variant.launches.iter().filter(|launch| launch.prepares);
    let prepared =
        Vec::from_iter(preparing.flat_map(|launch| &launch.arguments).flat_map(|passed| match passed {
            Passed::Struct(fields) => fields,
            _ => std::slice::from_ref(passed),
        }));
    let is_prepared = |name: &String| {
        prepared.iter().any(|passed| matches!(passed, Passed::Buffer(given) if given == name))
    };
    let mut launches = Vec::new();
    for launch in &variant.launches {
        let compiled = image
            .zip(launch.kernel)
            .map(|(image, kernel)| image.kernels.get(kernel).context("a kernel was not compiled"))
            .transpose()?;
        let arguments = launch.arguments.iter().enumerate().map(|(at, passed)| {
            slots.argument(passed, compiled.and_then(|kernel| kernel.parameters.get(at)))
        });
        launches.push(json!({
            "test": launch.condition.as_condition_in(language),
            "kernel": launch.kernel,
            "symbol": compiled.map(|kernel| &kernel.symbol),
            "geometry": each(&launch.geometry),
            "cooperative": launch.cooperative,
            "prepares": launch.prepares,
            "arguments": arguments.collect::<Result<Vec<_>>>()?,
        }));
    }
    // The first line of a name that holds is the one that counts, so the templates let it come last.
    let maps = variant.maps.iter().rev().filter(|map| slots.maps.contains(&map.name)).map(|map| {
        json!({
            "test": map.condition.as_condition_in(language),
            "slot": slots.maps.get_index_of(&map.name),
            "buffer": slots.buffers.get_index_of(&map.tensor),
            "element": tensor_map_element(map.dtype) as u32,
            "dims": each(&map.dims),
            "strides": each(&map.strides),
            "box": each(&map.tile),
            "swizzle": write(&map.swizzle),
        })
    });
    Ok(json!({
        "title": Some(describe_tuned(&variant.configuration.tuned)).filter(|title| !title.is_empty()).unwrap_or("Untuned".into()),
        "carveout": variant.carveout.map_or(-1, i64::from),
        "scratch": variant.scratch.iter().map(|(name, bytes, zeroed)| json!({"bytes": write(bytes), "zeroed": zeroed, "prepared": is_prepared(name)})).collect::<Vec<_>>(),
        "map_count": slots.maps.len(),
        "maps": maps.collect::<Vec<_>>(),
        "launches": launches,
    }))
}
