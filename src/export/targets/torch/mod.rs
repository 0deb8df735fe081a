//! A package with a `torch.library` operator.

use anyhow::{Result, ensure};
use include_dir::include_dir;
use kopt_harness::spec::Language;
use serde_json::Value;

use super::Writer;
use crate::export::exporter::{Exporter, Module};

/// The part of kopt's Python package that calls a user's file with a signature's tensors.
const BRIDGE: [(&str, &str); 2] = [
    ("__init__.py", include_str!("../../../../harness/lang/torch/python/kopt_bridge/__init__.py")),
    ("operation.py", include_str!("../../../../harness/lang/torch/python/kopt_bridge/operation.py")),
];

pub(super) static WRITER: Writer = Writer {
    language: Language::Python,
    has_cubins: true,
    templates: include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/torch/templates"),
    test: ("test/check.py", "check.py"),
    folder: |name| format!("kopt_{name}/"),
    test_folder: |name, _| format!("test/kopt_{name}/"),
    add_module,
    add_package: |exporter, values| exporter.add("pyproject.toml", "pyproject.toml", values),
    add_script: Some(add_script),
};

fn add_module(exporter: &mut Exporter, &Module { folder, .. }: &Module, values: &mut Value) -> Result<()> {
    ensure!(
        values["first_input"].is_string(),
        "a PyTorch operator needs an input tensor\nhelp: export --to cpp"
    );
    exporter.add(&format!("{folder}__init__.py"), "package.py", values)?;
    for part in ["operator", "driver", "autograd"] {
        exporter.add(&format!("{folder}_{part}.py"), &format!("{part}.py"), values)?;
    }
    Ok(())
}

fn add_script(exporter: &mut Exporter, script: &str) -> &'static str {
    let files = BRIDGE.map(|(file, text)| (format!("test/bridge/{file}"), text.into()));
    exporter.export.files.extend(files);
    exporter.export.files.push(("test/reference.py".into(), script.into()));
    "PyTorch, which runs `test/reference.py`"
}
