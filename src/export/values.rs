//! A workload and its dispatch as the values that the templates take, with expressions in the target's language.

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexSet;
use kopt_harness::device::cuda::tensor_map_element;
use kopt_harness::lang::Parameter;
use kopt_harness::spec::{
    DType, Expr, Language, Operand, Passed, Plan, Problem, Role, USUAL_ALIGN, describe_tuned,
};
use serde_json::{Value, json};

use super::literals::{float, quotable};
use super::module::Module;
use super::{names, promise};

/// The type's name in the language. PyTorch's follow `torch.`.
fn type_name(dtype: DType, language: Language) -> Result<String> {
    let own = serde_json::to_value(dtype)?.as_str().unwrap_or_default().to_owned();
    Ok(match (language, dtype) {
        (Language::Cpp, _) => dtype.to_string(),
        (Language::Python, DType::Float8E4m3) => "float8_e4m3fn".into(),
        (Language::Python, _) | (Language::Rust, DType::Bool) => own,
        (Language::Rust, DType::Float16) => "half::f16".into(),
        (Language::Rust, DType::Bfloat16) => "half::bf16".into(),
        (Language::Rust, DType::Float8E4m3 | DType::Float8E5m2) => {
            bail!("Rust has no {dtype}\nhelp: export --to cpp")
        }
        (Language::Rust, _) => format!("{}{}", &own[..1], 8 * dtype.size()),
    })
}

fn operand(problem: &Problem, Operand { name, dtype, role }: &Operand, language: Language) -> Result<Value> {
    let shape = |tensor: &str| problem.tensors.get(tensor).and_then(|spec| spec.shape.as_ref());
    let mut in_cases = problem.cases.iter().filter_map(|case| case.tensors.get(name));
    let restated = in_cases.any(|spec| spec.shape.is_some() || spec.strides.is_some());
    ensure!(
        *role == Role::Scalar || language == Language::Cpp || (shape(name).is_some() && !restated),
        "the layout of `{name}` does not follow from the scalars, so it could not be checked\nhelp: export --to cpp"
    );
    let (strides, align) = (
        problem.specs_of(name).find_map(|spec| spec.strides.as_ref()),
        problem.specs_of(name).filter_map(|spec| spec.align).max().unwrap_or(USUAL_ALIGN),
    );
    let identifier = |name: &str| names::parameter(name, &problem.signature, language);
    let written = |list: &Vec<Expr>| list.iter().map(|each| each.written_in(language)).collect::<Vec<_>>();
    let stated =
        |list: &Vec<Expr>| quotable(&list.iter().map(Expr::to_string).collect::<Vec<_>>().join(", "));
    let tensors = problem.instance(&problem.cases[0])?.tensors.into_iter();
    let gradient_of = |tensor: &str| problem.specs_of(tensor).find_map(|spec| spec.gradient_of.clone());
    let given: Vec<String> = tensors.filter_map(|tensor| tensor.data.map(|_| tensor.name)).collect();
    // A size that is some given tensor's extent need not be passed to PyTorch's operator.
    let found_in = given.iter().filter(|tensor| gradient_of(tensor).is_none()).find_map(|tensor| {
        let axis = shape(tensor)?.iter().position(|extent| extent.to_string() == *name)?;
        Some(json!({"tensor": tensor, "axis": axis}))
    });
    let layout = strides.map(|strides| format!(", with strides ({})", stated(strides))).unwrap_or_default()
        + &if align == USUAL_ALIGN { String::new() } else { format!(", aligned to {align} bytes") };
    Ok(json!({
        "name": name,
        "id": identifier(name),
        "variable": format!("{}_{name}", if *role == Role::Scalar { "s" } else { "t" }),
        "is_constant": problem.specs_of(name).any(|spec| spec.constant == Some(true)),
        "has_layout": shape(name).is_some() && !restated,
        "type": type_name(*dtype, language)?,
        "is_tensor": *role != Role::Scalar,
        "is_output": *role == Role::Output,
        "is_given": given.contains(name),
        "is_float": dtype.is_float(),
        "shape": shape(name).map(written).unwrap_or_default(),
        "stated_shape": shape(name).map(stated).unwrap_or_default(),
        "found_in": found_in,
        "gradient_of": gradient_of(name),
        "align": align,
        "strides": strides.map(written),
        "layout": layout,
        "extent": problem.specs_of(name).find_map(|spec| spec.valid_length.as_ref())
            .map(|length| format!(", undefined past the length in `{}`", identifier(length))).unwrap_or_default(),
    }))
}

pub(super) fn of(problem: &Problem, plan: &Plan, module: &Module, language: Language) -> Result<Value> {
    let dispatch = module.dispatch;
    let operands = problem
        .signature
        .operands
        .iter()
        .map(|each| operand(problem, each, language))
        .collect::<Result<Vec<_>>>()?;
    let those = |test: &dyn Fn(&Value) -> bool| operands.iter().filter(|each| test(each)).collect::<Vec<_>>();
    let variants =
        (0..dispatch.variants.len()).map(|number| variant(problem, plan, module, number, language));
    Ok(json!({
        "caveats": promise::unchecked(problem, language),
        "operands": operands,
        "tensors": those(&|each| each["is_tensor"] == true),
        "scalars": those(&|each| each["is_tensor"] == false),
        "sizes": those(&|each| each["is_tensor"] == false && each["is_float"] == false),
        "has_gradient": has_gradient(problem),
        "prepares": dispatch.variants.iter().flat_map(|variant| &variant.launches).any(|launch| launch.prepares),
        "is_empty": problem.emptiness().as_condition_in(language),
        "is_promised": problem.promise().as_condition_in(language),
        "floats": those(&|each| each["is_tensor"] == false && each["is_float"] == true),
        "floats_are_promised": promise::float_test(problem, language),
        "promised": promise::stated(problem),
        "routes": dispatch.routes.iter().map(|(test, to)| json!({"test": test.as_condition_in(language), "to": to})).collect::<Vec<_>>(),
        "variants": variants.collect::<Result<Vec<_>>>()?,
    }))
}

fn has_gradient(problem: &Problem) -> bool {
    problem.tensors.values().any(|spec| spec.gradient_of.is_some())
}

/// The order in which an export holds a variant's addresses and tensor maps.
struct Slots<'a> {
    buffers: IndexSet<&'a String>,
    maps: IndexSet<&'a String>,
    language: Language,
}

impl Slots<'_> {
    /// There is no `parameter` where the export holds source, whose compiler converts the arguments.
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
            Passed::Null => {
                let zero = Passed::Integer(0.into());
                let mut null = self.argument(&zero, Some(&Parameter::Scalar(DType::Int64)))?;
                if self.language == Language::Cpp {
                    (null["value"], null["type"]) = ("nullptr".into(), "void*".into());
                }
                null["is_null"] = true.into();
                return Ok(null);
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

/// One tuned configuration's scratch, tensor maps and launches.
fn variant(
    problem: &Problem,
    plan: &Plan,
    module: &Module,
    number: usize,
    language: Language,
) -> Result<Value> {
    let (variant, image) = (&module.dispatch.variants[number], module.images.get(number));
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
        prepared.iter().any(|passed| match passed {
            Passed::Buffer(given) => given == name,
            Passed::TensorMap(given) => {
                variant.maps.iter().any(|map| map.name == *given && map.tensor == *name)
            }
            _ => false,
        })
    };
    let scratch =
        variant.scratch.iter().zip(&variant.scratch_passes).map(|((name, bytes, zeroed), passes)| {
            json!({
                "variable": format!("t_{name}"),
                "type": plan.element_type(name).and_then(|dtype| type_name(dtype, language).ok()),
                "bytes": write(bytes),
                "zeroed": zeroed,
                "prepared": is_prepared(name),
                "forward": passes.forward || is_prepared(name),
                "backward": passes.backward && has_gradient(problem),
            })
        });
    let mut launches = Vec::new();
    for launch in &variant.launches {
        let compiled = image
            .zip(launch.kernel)
            .map(|(image, kernel)| image.kernels.get(kernel).context("a kernel was not compiled"))
            .transpose()?;
        let arguments = launch.arguments.iter().enumerate().map(|(at, passed)| {
            let mut argument =
                slots.argument(passed, compiled.and_then(|kernel| kernel.parameters.get(at)))?;
            argument["is_constexpr"] = launch.jit.as_ref().is_some_and(|jit| jit.constexpr[at]).into();
            argument["is_boolean"] = launch.jit.as_ref().is_some_and(|jit| jit.boolean[at]).into();
            Ok(argument)
        });
        let options = launch.jit.iter().flat_map(|jit| {
            let registers = module.units[number].max_registers.map(|most| Expr::from(i64::from(most)));
            let all = [
                ("num_warps", &jit.warps),
                ("num_stages", &jit.stages),
                ("num_ctas", &jit.ctas),
                ("maxnreg", &registers),
            ];
            let is_given = |(name, value): &(&str, &Expr)| *name != "num_ctas" || value.constant() != Some(1);
            let given =
                all.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))).filter(is_given);
            Vec::from_iter(given.map(|(name, value)| json!([name, write(value)])))
        });
        launches.push(json!({
            "test": launch.condition.as_condition_in(language),
            "kernel": launch.kernel,
            "function": launch.kernel.map(|kernel| &variant.kernels[kernel]),
            "options": Vec::from_iter(options),
            "symbol": compiled.map(|kernel| &kernel.symbol),
            "geometry": each(&launch.geometry),
            "cooperative": launch.cooperative,
            "prepares": launch.prepares,
            "backward": launch.backward && has_gradient(problem),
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
        "scratch": scratch.collect::<Vec<_>>(),
        "map_count": slots.maps.len(),
        "maps": maps.collect::<Vec<_>>(),
        "launches": launches,
    }))
}
