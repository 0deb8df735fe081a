//! A model's kernels as one package, which puts them into torch.compile. Each is a `torch` export.

use anyhow::Result;
use include_dir::{Dir, include_dir};
use serde::Serialize;
use serde_json::json;

use super::{Export, Request, Target};
use crate::journal::Run;
use crate::support::fill_in;

static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/model/package");
static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/model/templates");
static PARTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/torch/python/kopt_bridge/parts");
const LAUNCH: &str = include_str!("../../../harness/lang/torch/python/kopt_bridge/launch.py");

/// The kernel of one part of a model.
pub(crate) struct PartKernel {
    /// A Python name.
    pub name: String,
    /// Finds the part in a graph.
    key: String,
    files: Vec<(String, Vec<u8>)>,
}

/// What the package must know of the job that it was measured in.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Measured<'a> {
    pub mode: Option<&'a str>,
    pub needs_cuda_graphs: bool,
    pub trains: bool,
    pub drops_masks: bool,
}

/// What Python can import, and pip can install.
fn python_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_lowercase()
}

/// For a profile's folder of this name.
pub(crate) fn package_name(folder: &str) -> String {
    python_name(&format!("kopt_patch_{}", folder.strip_suffix("-workloads").unwrap_or(folder)))
}

impl PartKernel {
    pub(crate) fn of(run: &Run, workload: &str, key: &str, python: &str, offline: bool) -> Result<Self> {
        let name = python_name(&format!("part_{workload}"));
        let request = Request {
            target: Target::PartOfPatch,
            name: &name,
            capability: None,
            sm_count: None,
            offline,
            python: Some(python),
            notice: &|_| {},
        };
        let folder = format!("kopt_{name}/");
        let own = |(path, bytes): (String, _)| Some((path.strip_prefix(&folder)?.into(), bytes));
        let files = Export::of(run, &request)?.files.into_iter().filter_map(own).collect();
        Ok(Self { name, key: key.into(), files })
    }
}

impl Export {
    pub(crate) fn of_model(package: &str, kernels: &[PartKernel], measured: &Measured) -> Result<Self> {
        let mut contents = json!(measured);
        contents["kernels"] = kernels.iter().map(|each| (each.name.clone(), json!(each.key))).collect();
        let mut files = vec![
            (format!("{package}/patch.json"), format!("{contents:#}\n").into_bytes()),
            (format!("{package}/_launch.py"), LAUNCH.into()),
            (format!("{package}/kernels/__init__.py"), Vec::new()),
        ];
        for (folder, source) in [("", &PYTHON), ("_parts/", &PARTS)] {
            let named = |file: &include_dir::File| format!("{package}/{folder}{}", file.path().display());
            files.extend(source.files().map(|file| (named(file), file.contents().into())));
        }
        for kernel in kernels {
            let named = |path| format!("{package}/kernels/{}/{path}", kernel.name);
            files.extend(kernel.files.iter().map(|(path, bytes)| (named(path), bytes.clone())));
        }
        for name in ["patched.py", "pyproject.toml"] {
            let text = fill_in(&[&TEMPLATES], &format!("{name}.tmpl"), &json!({"package": package}))?;
            files.push((name.into(), text.into_bytes()));
        }
        Ok(Self { files, warnings: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_name_that_python_imports() {
        for (folder, name) in [
            ("image_pipeline-workloads", "kopt_patch_image_pipeline"),
            ("Llama 3.2 \"1B\"", "kopt_patch_llama_3_2_1b"),
            ("模型", "kopt_patch"),
        ] {
            assert_eq!(package_name(folder), name);
        }
    }
}
