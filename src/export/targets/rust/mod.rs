//! A crate on cudarc.

use anyhow::Result;
use include_dir::include_dir;
use kopt_harness::lang::{Source, Unit};
use kopt_harness::spec::Language;
use serde_json::Value;

use crate::export::exporter::{Exporter, Form, Writer};
use crate::export::module::Module;

pub(super) static WRITER: Writer = Writer {
    language: Language::Rust,
    cuda: Form::Cubins,
    triton: Form::Cubins,
    templates: include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/rust/templates"),
    test: ("tests/check/main.rs", "check.rs"),
    folder: |_| "src/".into(),
    test_folder: |_, part| format!("tests/check/{part}/"),
    add_module,
    add_package,
    add_script: None,
};

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value) -> Result<()> {
    let &Module { name, folder, .. } = module;
    exporter.export.files.extend(module.cubin_files());
    let root = if name == exporter.request.name { "lib" } else { "mod" };
    exporter.add(&format!("{folder}{root}.rs"), "module.rs", values)?;
    exporter.add(&format!("{folder}driver.rs"), "driver.rs", values)
}

fn add_package(exporter: &mut Exporter, values: &Value) -> Result<()> {
    let sweep = exporter.compile(&[sweep()])?.remove(0);
    exporter.export.files.push(("tests/check/sweep.cubin".into(), sweep.bytes));
    exporter.add("Cargo.toml", "Cargo.toml", values)
}

/// Reads a buffer, to empty L2 of everything else.
fn sweep() -> Unit {
    let source = "extern \"C\" __global__ void sweep(uint4* p, unsigned long long count) {\n\
                  for (auto i = blockIdx.x * 256ull + threadIdx.x; i < count; i += gridDim.x * 256ull) {\n\
                  const uint4 v = p[i]; if (v.x | v.y | v.z | v.w) p[0].x = 0; } }\n";
    Unit::plain(Source::cuda(source), vec!["sweep".into()])
}
