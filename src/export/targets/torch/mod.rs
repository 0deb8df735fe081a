//! A package with a `torch.library` operator. `package/` has its Python, and the templates add the workload's facts.

mod buffers;
mod cubins;
pub(super) mod hub;
pub(super) mod kernelbench;
mod operator;
mod stand_in;
mod triton;

use anyhow::Result;
use include_dir::{Dir, include_dir};
use kopt_harness::lang::torch::STANDALONE;
use kopt_harness::spec::Language;
use serde_json::{Value, json};

use crate::export::exporter::{Exporter, Form, Writer};
use crate::export::module::Module;

static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/torch/package");
/// Those of its files that only a stand-in for a PyTorch reference needs.
const FOR_STANDING_IN: [&str; 4] = ["_autocast.py", "_fallback.py", "_reference.py", "_refusal.py"];
const LOADER: &str = include_str!("../../../../harness/lang/torch/python/kopt_bridge/source.py");

const PACKAGE: Writer = Writer {
    language: Language::Python,
    cuda: Form::Cubins,
    triton: Form::Source,
    templates: include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/torch/templates"),
    test: ("test/check.py", "check.py"),
    folder: |name| format!("kopt_{name}/"),
    test_folder: |name, _| format!("test/kopt_{name}/"),
    add_module,
    add_package: |exporter, values| {
        add_compile_test(exporter, values)?;
        exporter.add("pyproject.toml", "pyproject.toml", values)
    },
    add_script: Some(add_script),
};

pub(super) static WRITER: Writer = PACKAGE;
/// torch.compile calls a patch's kernels as they are, so nothing would make up for Triton's host time.
pub(super) static FOR_A_PATCH: Writer = Writer { triton: Form::Cubins, ..PACKAGE };

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value) -> Result<()> {
    let &Module { name, folder, source, .. } = module;
    // The other modules are those of the test.
    let call = exporter.problem.call.as_ref().filter(|_| name == exporter.request.name);
    let (has_layers, mut operator) = (folder == hub::FOLDER, operator::of(values)?);
    values["call"] = json!(call.map(|call| stand_in::of(call, values, &operator)).transpose()?);
    let is_module = call.is_some_and(|call| call.is_module);
    let has_cubins = values["has_cubins"] == true;
    let public = [
        (true, text(&values["function"])),
        (operator["prepares"] == true, &format!("{name}_prepare")),
        (is_module, "Model"),
        (values["call"]["alias"].is_string(), text(&values["call"]["alias"])),
        (call.is_some(), "FallbackWarning"),
        (call.is_some(), "set_strict"),
        (!has_cubins, "allow_any_card"),
        (has_layers, "layers"),
    ];
    operator["exported"] = public.iter().filter(|(is, _)| *is).map(|(_, name)| *name).collect();
    operator["layer"] = if is_module { "Model" } else { "Layer" }.into();
    (values["op"], values["has_layers"]) = (operator, has_layers.into());

    let launcher = if has_cubins { &cubins::PYTHON } else { &triton::PYTHON };
    let mut files = Vec::from_iter((!has_cubins).then_some(("kernel.py", source.as_bytes())));
    for file in PYTHON.files().chain(launcher.files()) {
        let name = file.path().to_str().unwrap_or_default();
        files.extend((call.is_some() || !FOR_STANDING_IN.contains(&name)).then_some((name, file.contents())));
    }
    let mut templates = vec![("__init__", "package"), ("_workload", "workload"), ("_kernels", "kernels")];
    templates.extend(has_layers.then_some(("layers", "layers")));
    if call.is_some() {
        let reference = &exporter.run.frozen()?.reference;
        files.extend([("_source.py", LOADER.as_bytes()), ("reference.py", reference.as_bytes())]);
        templates.push(("_call", "call"));
    }
    let files = files.into_iter().map(|(name, bytes)| (format!("{folder}{name}"), bytes.to_vec()));
    exporter.export.files.extend(files.chain(module.cubin_files()));
    for (file, template) in templates {
        exporter.add(&format!("{folder}{file}.py"), &format!("{template}.py"), values)?;
    }
    Ok(())
}

fn add_compile_test(exporter: &mut Exporter, values: &Value) -> Result<()> {
    if values["has_cubins"] == true { Ok(()) } else { exporter.add("test/compile.py", "compile.py", values) }
}

fn add_script(exporter: &mut Exporter, script: &str) -> &'static str {
    let files = STANDALONE.iter().map(|(file, text)| (format!("test/bridge/{file}"), (*text).into()));
    exporter.export.files.extend(files);
    exporter.export.files.push(("test/reference.py".into(), script.into()));
    "PyTorch, which runs `test/reference.py`"
}
