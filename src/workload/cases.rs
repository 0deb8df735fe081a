//! `input_cases.json` in either form, with the files that it names.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use indexmap::IndexMap;
use kopt_harness::spec::{Problem, Signature};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::manifest;
use super::paths::{folder_of, locate};
use super::tensor_file::TensorFile;
use crate::input::from_json;
use crate::run::Blobs;

/// The file as it was written, since its meaning depends on a signature that may not be known yet.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CasesFile {
    /// For messages. A run does not keep the user's paths.
    #[serde(skip, default = "default_name")]
    name: String,
    /// Each file's path has been replaced by its key in `files`.
    pub json: Value,
    files: IndexMap<String, TensorFile>,
}

fn default_name() -> String {
    "input_cases.json".into()
}

impl CasesFile {
    /// For cases that name no files.
    pub(super) fn drafted(json: Value) -> Self {
        Self { name: "the JSON".into(), json, files: IndexMap::new() }
    }

    /// Copies each file that the cases name into `blobs`.
    pub(super) fn import(mut json: Value, file: &Path, blobs: &Blobs) -> Result<Self> {
        let mut named: Vec<(String, &mut Value)> = Vec::new();
        match &mut json {
            Value::Array(cases) => {
                let arguments =
                    cases.iter_mut().filter_map(|case| case.get_mut("arguments")?.as_array_mut()).flatten();
                named.extend(
                    arguments.filter_map(|argument| Some((String::new(), argument.get_mut("input_file")?))),
                );
            }
            Value::Object(root) => {
                let cases = root.get_mut("cases").and_then(Value::as_array_mut).into_iter().flatten();
                named.extend(
                    cases
                        .filter_map(|case| case.get_mut("files")?.as_object_mut())
                        .flatten()
                        .map(|(name, path)| (name.clone(), path)),
                );
            }
            _ => bail!(
                "{}: expected an object with `tensors` and `cases`, or the original tool's array of cases",
                file.display()
            ),
        }
        let mut files = IndexMap::new();
        for (tensor, path) in named {
            let Some(written) = path.as_str() else { continue };
            let (written, key) = written
                .rsplit_once(".safetensors:")
                .map_or((written.into(), &*tensor), |(stem, key)| (format!("{stem}.safetensors"), key));
            let found = locate(folder_of(file), &written);
            let imported =
                TensorFile::import(&found, key, blobs).with_context(|| format!("in {}", file.display()))?;
            let label =
                format!("{} (file {})", found.file_name().unwrap_or_default().display(), files.len() + 1);
            *path = label.clone().into();
            files.insert(label, imported);
        }
        Ok(Self { name: file.display().to_string(), json, files })
    }

    pub(super) fn signature(&self) -> Option<&str> {
        self.json.get("signature")?.as_str()
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &str> {
        self.files.values().map(|file| file.hash.as_str())
    }

    /// What can be found wrong before there is a signature.
    pub(super) fn check_syntax(&self) -> Result<()> {
        match &self.json {
            Value::Array(_) => manifest::check_syntax(&self.json, Path::new(&self.name)),
            _ => self.as_object("void f(float* y)").map(drop),
        }
    }

    fn as_object(&self, signature: &str) -> Result<Problem> {
        let mut json = self.json.clone();
        json.as_object_mut().context("expected a JSON object")?.insert("signature".into(), signature.into());
        if let Some(format) = json["format"].as_u64().filter(|format| *format > Problem::format().into()) {
            bail!(
                "{}: it has format {format}, and this kopt reads up to {}\nhelp: upgrade kopt",
                self.name,
                Problem::format()
            );
        }
        from_json(&json, Path::new(&self.name), "")
    }

    /// Valid, and with each file named as it is in a run directory.
    pub(crate) fn problem(&self, signature: &str) -> Result<Problem> {
        let mut problem = match &self.json {
            Value::Array(_) => manifest::convert(&self.json, signature, Path::new(&self.name))?,
            _ => self.as_object(&signature.parse::<Signature>()?.to_string())?,
        };
        problem.validate().map_err(|cause| anyhow!("{}: {cause}", self.name))?;
        for index in 0..problem.cases.len() {
            for tensor in problem.instance(&problem.cases[index])?.tensors {
                let Some(label) = problem.cases[index].files.get_mut(&tensor.name) else { continue };
                let file = self.files.get(label).context("a draft cannot name files; use fills")?;
                file.check(&tensor)
                    .map_err(|cause| anyhow!("{}: cases[{index}]: {label}: {cause}", self.name))?;
                *label = format!("blobs/{}", file.hash);
            }
        }
        Ok(problem)
    }
}
