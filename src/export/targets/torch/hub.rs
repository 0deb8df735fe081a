//! The PyTorch package in the form that Hugging Face's `kernels` loads.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{PACKAGE, add_compile_test, text};
use crate::export::exporter::{Exporter, Writer};

/// The build variant for pure Python on CUDA.
pub(super) const FOLDER: &str = "build/torch-cuda/";

pub(in crate::export::targets) static WRITER: Writer =
    Writer { folder: |_| FOLDER.into(), add_package: add_metadata, ..PACKAGE };

fn add_metadata(exporter: &mut Exporter, values: &Value) -> Result<()> {
    add_compile_test(exporter, values)?;
    let files = exporter.export.files.iter().filter_map(|(path, bytes)| {
        Some((path.strip_prefix(FOLDER)?.to_owned(), BASE64_STANDARD.encode(Sha256::digest(bytes)).into()))
    });
    let files = Value::from(Map::from_iter(files));
    let name = text(&values["name"]).to_lowercase();
    let name = Vec::from_iter(name.split('_').filter(|word| !word.is_empty()));
    let hash = Sha256::digest(files.to_string());
    let version = String::from_iter(hash[..5].iter().map(|byte| format!("{byte:02x}")));
    let metadata = json!({
        // It names the module and its operators, so that two exports of one name can be loaded together.
        "id": format!("_kopt_{}_{version}", name.join("_")),
        "name": format!("kopt-{}", name.join("-")),
        "version": 1,
        "license": "other",
        // With no `archs`, it loads on any card, where it can fall back or say why it does not run.
        "backend": {"type": "cuda"},
        "python-depends": [],
        "digest": {"algorithm": "sha256", "files": files},
    });
    exporter.export.files.push((format!("{FOLDER}metadata.json"), format!("{metadata:#}\n").into_bytes()));
    Ok(())
}
