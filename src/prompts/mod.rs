//! What kopt says to a model, as templates, and how it reads the answers.

pub(crate) mod reply;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use kopt_harness::check::{MOST_ERROR_RATIO, UpdateBounds, default_rtol};
use kopt_harness::lang::cuda::fold_header;
use kopt_harness::lang::torch::is_script;
use kopt_harness::lang::{CUDA, Language};
use kopt_harness::spec::{DeviceInfo, Expr, Plan, Precision, Problem, USUAL_ALIGN, ValueKind};
use serde_json::{Value, json};

use crate::advice::words;
use crate::journal::State;
use crate::support::fill_in;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/prompts/templates");

/// A prompt in two parts. The first stays the same through a run, so that a provider can cache it.
pub(crate) struct Question {
    pub prefix: String,
    pub body: String,
}

/// `language` is the one that the model is to write. Its own templates can be included, or take the place of these.
pub(crate) fn render(template: &str, language: &Language, mut values: Value) -> Result<String> {
    values["language"] = json!({"name": language.name, "fence": language.fence(), "comment": language.comment, "is_cuda": language == &CUDA});
    if let Some(Value::String(example)) =
        values.pointer_mut("/workload/example_launch").filter(|_| language != &CUDA)
    {
        *example = Plan::in_tritons_words(example);
    }
    fill_in(&[&TEMPLATES, language.prompts], template, &values).map(|text| fold_header(&text))
}

/// The tag of a fenced block that holds a kernel or a reference.
pub(crate) fn fence(source: &str) -> &'static str {
    if is_script(source) { "python" } else { Language::of(source).fence() }
}

/// The values that `card.md` takes.
pub(crate) fn card(device: &DeviceInfo, state: &State) -> Value {
    let (settings, device) = (&state.settings, state.settings.limits().narrow(device));
    let kib = |bytes: u32| bytes >> 10;
    json!({
        "emulated": device.emulated,
        "ceilings": state.baselines.as_ref().map(|baselines| words::ceilings(&baselines.ceilings)),
        "max_registers": settings.max_registers, "deterministic": settings.deterministic,
        "tune_seconds": if device.emulated { 0 } else { settings.tune_seconds.ceil() as u64 },
        "name": device.name,
        "architecture": device.architecture,
        "arch": device.compute_capability.number(),
        "sms": device.multiprocessor_count,
        "max_shared": device.max_shared_memory_per_block_optin_bytes,
        "shared_kib_per_sm": kib(device.max_shared_memory_per_multiprocessor_bytes),
        "l2_mib": device.l2_cache_bytes >> 20,
        "memory_gib": device.total_memory_bytes >> 30,
        "threads_per_sm": device.max_threads_per_multiprocessor,
        "registers_per_sm": device.max_registers_per_multiprocessor,
    })
}

/// The values that `workload.md` takes.
pub(crate) fn workload(description: &str, problem: &Problem, precision: Precision) -> Result<Value> {
    let instances = problem.cases.iter().map(|case| problem.instance(case)).collect::<Result<Vec<_>>>()?;
    let tensors = instances[0].tensors.iter().map(|tensor| {
        let spec = problem.tensors.get(&tensor.name);
        let listed = |list: &Vec<Expr>| list.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let specs = || spec.into_iter().chain(problem.cases[0].tensors.get(&tensor.name));
        json!({
            "name": tensor.name,
            "type": tensor.dtype.to_string(),
            "shape": spec.and_then(|spec| spec.shape.as_ref()).map(listed),
            "strides": specs().find_map(|spec| spec.strides.as_ref()).map(listed),
            "align": (tensor.align != USUAL_ALIGN).then_some(tensor.align),
            "constant": tensor.constant,
            "marker": specs().find_map(|spec| spec.marker),
            "valid_length": tensor.valid_length,
            "output": tensor.output,
            "gradient_of": tensor.gradient_of,
            "update": UpdateBounds::of(tensor, precision).map(|UpdateBounds { share, rounding }| {
                json!({"share": format!("{share:.0e}"), "rounding": format!("{rounding:.1e}")})
            }),
            "starts_filled": tensor.data.is_some(),
            "fill": specs().find_map(|spec| spec.fill.as_ref()).map(ToString::to_string),
            "rtol": format!("{:e}", tensor.rtol.unwrap_or(default_rtol(tensor.dtype, precision))),
            "never": match tensor.probe || tensor.data.is_none() {
                true => Vec::from_iter(tensor.skip_probes.iter().map(|kind| kind.words())).join(", or "),
                false => "values unlike its own fill or file".into(),
            },
            "atol": tensor.atol.map(|atol| format!("{atol:e}")),
        })
    });
    let cases = problem.cases.iter().zip(&instances).map(|(case, instance)| {
        json!({
            "purpose": case.purpose,
            "scalars": kopt_harness::spec::describe_scalars(&instance.scalars),
            "summary": case.size_summary,
            "weight": case.weight,
            "timing": case.timing,
            "elements": (!case.resizable()).then(|| instance.tensors.iter().map(|tensor| format!("{} has {}", tensor.name, tensor.elements())).collect::<Vec<_>>().join(", ")),
        })
    });
    let range = |(name, range): (&String, &kopt_harness::spec::Range)| {
        let step = range.multiple_of.map(|step| format!(", a multiple of {step}")).unwrap_or_default();
        format!("{name} from {} to {}{step}", range.min, range.max)
    };
    Ok(json!({
        "description": description,
        "signature": problem.signature.to_string(),
        "example_launch": Plan::example_launches(problem),
        "has_gradient": problem.has_gradient(),
        "tensors": tensors.collect::<Vec<_>>(),
        "cases": cases.collect::<Vec<_>>(),
        "ranges": problem.ranges.iter().map(range).collect::<Vec<_>>(),
        "precision": precision,
        "wide": instances[0].tensors.iter().all(|tensor| !tensor.dtype.is_float() || tensor.dtype.size() >= 4),
        "fixed_values": problem.fixed_values,
        "allclose": problem.allclose.map(|tolerance| format!("{tolerance:e}")),
        "torch_error": null,
        "error_ratio": MOST_ERROR_RATIO.to_string(),
        "matched_kinds": Vec::from_iter(ValueKind::ALL.into_iter().take_while(|kind| *kind < ValueKind::NonFinite).map(ValueKind::words)),
        "constraints": problem.constraints.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "bytes": problem.bytes.as_ref().map(ToString::to_string),
        "setup": problem.setup.as_deref().map(str::trim_end),
        "canonical": problem.canonical.as_deref().map(str::trim_end),
    }))
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::TRITON;
    use kopt_harness::spec::ComputeCapability;

    use super::*;

    #[test]
    fn a_card_is_described_in_tritons_terms_and_offered_descriptors_from_hopper_on() {
        for (number, has_descriptors) in [(80, false), (90, true)] {
            let device = DeviceInfo::typical(ComputeCapability::from_number(number));
            let values = json!({"card": card(&device, &State::default()), "plain": false});
            let [card, file] =
                ["card.md", "kernel_file.md"].map(|name| render(name, &TRITON, values.clone()).unwrap());
            assert!(card.contains("An SM has 64 warps") && !card.contains("mma"), "{card}");
            assert!(file.contains("kopt searches these"), "{file}");
            assert_eq!(file.contains("`tensormap name"), has_descriptors);
        }
    }
}
