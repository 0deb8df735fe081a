//! A solution for SOL-ExecBench or flashinfer-bench: the C++ export with a PyTorch binding, in each one's JSON.

mod binding;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use kopt_harness::support::blob;
use serde_json::{Value, json};

use super::cpp;
use crate::export::exporter::{Exporter, Writer};
use crate::export::module::Module;
use crate::support::fill_in;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/solution/templates");
const BINDING: &str = "binding.cpp";
/// PyTorch's builder defines these for nvcc. The kernel was checked without them.
const TORCH_MACROS: &str = "#undef __CUDA_NO_HALF_OPERATORS__\n#undef __CUDA_NO_HALF2_OPERATORS__\n\
    #undef __CUDA_NO_HALF_CONVERSIONS__\n#undef __CUDA_NO_BFLOAT16_CONVERSIONS__\n";

pub(super) static SOL_EXECBENCH: Writer = Writer {
    add_module: |exporter, module, values| add_module(exporter, module, values, "sol-execbench"),
    add_package: |exporter, values| add_solution(exporter, values, sol_execbench),
    ..cpp::SOURCES
};

pub(super) static FLASHINFER_BENCH: Writer = Writer {
    add_module: |exporter, module, values| add_module(exporter, module, values, "flashinfer-bench"),
    add_package: |exporter, values| add_solution(exporter, values, flashinfer_bench),
    ..cpp::SOURCES
};

/// With no options of its own, a solution would be built with `--use_fast_math`, which kopt did not check.
fn sol_execbench(exporter: &Exporter) -> Value {
    let capability = exporter.device.compute_capability;
    let real = capability.architecture();
    let ptx = real.replace("sm", "compute");
    let code = [&real, &ptx].map(|code| format!("-gencode=arch={ptx},code={code}"));
    json!({
        "languages": ["cuda_cpp"],
        "target_hardware": [if capability.number() == 100 { "B200" } else { "LOCAL" }],
        "compile_options": {
            "cflags": ["-O2"],
            "cuda_cflags": ["-O2", "-std=c++17", code[0], code[1]],
            "ld_flags": [],
        },
    })
}

/// It has no options, and builds for the card that it finds.
fn flashinfer_bench(exporter: &Exporter) -> Value {
    let (device, is_own) = (&exporter.device, exporter.request.capability.is_none());
    let card = if is_own && !device.emulated {
        device.name.clone()
    } else {
        device.compute_capability.architecture()
    };
    json!({"language": "cuda", "target_hardware": [card]})
}

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value, benchmark: &str) -> Result<()> {
    (cpp::SOURCES.add_module)(exporter, module, values)?;
    // The other modules are those of the test.
    if module.name != exporter.request.name {
        return Ok(());
    }
    values["solution"] = binding::of(exporter.problem, values)?;
    let capability = exporter.device.compute_capability;
    let suffix = if capability.architecture().ends_with('a') { "a" } else { "+PTX" };
    values["solution"]["torch_architecture"] =
        format!("{}.{}{suffix}", capability.major, capability.minor).into();
    values["solution_usage"] = fill_in(&[&TEMPLATES], &format!("{benchmark}.md.tmpl"), values)?.into();

    let (kernel, files) = (format!("{}.cu", file(values)), &mut exporter.export.files);
    let (_, code) = files.iter_mut().find(|(path, _)| *path == kernel).context("the export has no kernel")?;
    code.splice(..0, TORCH_MACROS.bytes());
    code.extend(fill_in(&[&TEMPLATES], "shapes.cu.tmpl", values)?.bytes());
    files.push((BINDING.into(), fill_in(&[&TEMPLATES], "binding.cpp.tmpl", values)?.into_bytes()));
    Ok(())
}

fn file(values: &Value) -> &str {
    values["file"].as_str().unwrap_or_default()
}

/// `own_fields` gives those of the `spec` in which the benchmarks differ.
fn add_solution(exporter: &mut Exporter, values: &Value, own_fields: fn(&Exporter) -> Value) -> Result<()> {
    let wanted = [format!("{}.h", file(values)), format!("{}.cu", file(values)), BINDING.into()];
    let sources = exporter.export.files.iter().filter(|(path, _)| wanted.contains(path));
    let sources = Value::from_iter(
        sources.map(|(path, text)| json!({"path": path, "content": String::from_utf8_lossy(text)})),
    );
    let mut spec = own_fields(exporter);
    spec["entry_point"] = format!("{BINDING}::run").into();
    (spec["binding"], spec["destination_passing_style"]) = ("torch".into(), true.into());
    spec["dependencies"] = json!([]);

    let definition = exporter.problem.definition.as_ref().map(|definition| &definition.name);
    let hash = blob::hash(json!([sources, spec]).to_string().as_bytes());
    let checked = match exporter.run.state().best_evaluation().is_some_and(|best| best.emulated) {
        true => "Checked on kopt's CPU emulator only, and never timed or run on a GPU.".into(),
        false => format!("Checked and tuned by kopt on {}.", exporter.device.name),
    };
    let solution = json!({
        // flashinfer-bench refuses a data set in which two solutions have one name.
        "name": format!("kopt_{}_{}", exporter.request.name, &hash[..8]),
        "definition": definition,
        "author": "kopt",
        "description": format!("{checked} It serves {}.", values["promised"].as_str().unwrap_or_default()),
        "spec": spec,
        "sources": sources,
    });
    exporter.export.files.push(("solution.json".into(), format!("{solution:#}\n").into_bytes()));
    Ok(())
}
