//! A header and a `.cu` file, for nvcc.

mod device;
mod variants;

use anyhow::Result;
use include_dir::include_dir;
use kopt_harness::spec::Language;
use serde_json::Value;

use super::Writer;
use crate::export::exporter::{Exporter, Module};

pub(super) static WRITER: Writer = Writer {
    language: Language::Cpp,
    has_cubins: false,
    templates: include_dir!("$CARGO_MANIFEST_DIR/src/export/targets/cpp/templates"),
    test: ("test/check.cu", "check.cu"),
    folder: |_| String::new(),
    test_folder: |_, _| "test/".into(),
    add_module,
    add_package: |_, _| Ok(()),
    add_script: None,
};

fn add_module(exporter: &mut Exporter, module: &Module, values: &mut Value) -> Result<()> {
    variants::add_sources(values, module.name, module.dispatch, module.units);
    let stem = format!("{}{}", module.folder, values["file"].as_str().unwrap_or_default());
    exporter.add(&format!("{stem}.h"), "launch.h", values)?;
    exporter.add(&format!("{stem}.cu"), "launch.cu", values)
}
