//! Tells one operation from another of the same name, wherever its files have moved, without loading it.

use std::fs::File;
use std::path::Path;

use kopt_harness::lang::{Language, TRITON};
use kopt_harness::spec::Plan;
use kopt_harness::support::blob;
use serde_json::{Value, json};

use super::Sources;
use super::code::read_source;
use super::config::Config;
use super::formats::cases::named_kernels;
use super::formats::definition;
use super::formats::script::has_get_inputs;
use super::paths::{folder_of, locate};
use super::project::{local_headers, local_imports};

/// Batches store fingerprints. Another recipe needs another number, and must still compute this one.
const RECIPE: u32 = 1;

/// It covers all that decides what is right and what it is set against, which the initial kernel does not.
/// A part that cannot be read counts as absent. `python` is the one that the user named, and reads Triton files.
pub(crate) fn fingerprint(sources: &Sources, python: Option<&str>) -> String {
    let file = sources
        .workload
        .as_ref()
        .map(|path| if path.is_file() { path.into() } else { path.join("config.json") });
    let config = file.and_then(|file| Config::read(&file).ok());
    let definition = definition::contents(sources);
    let is_builtin = config.is_none() && definition.is_none();
    let builtin = sources.workload.as_ref().filter(|_| is_builtin).map(|name| name.to_string_lossy());
    let mut config = config.unwrap_or_default().with_own_headers();
    config.override_with(sources);

    // A reference comes with the functions that are meant.
    let code = |file: &Path, functions: Option<&[String]>| {
        let read = |file: &Path| read_source(file).ok();
        let Some(text) = read(file) else {
            return json!(file.file_name().map(|name| name.to_string_lossy()));
        };
        let is_kernel = if functions.is_some() { !has_get_inputs(&text) } else { Plan::has_launch(&text) };
        let others = match is_kernel && Language::of(&text) == &TRITON {
            true => local_imports(&text, file, &config.include_dirs, functions, python),
            false => local_headers(&text, file, &config.include_dirs),
        };
        json!([text, others.iter().map(|other| read(other)).collect::<Vec<_>>()])
    };
    let cases = config.cases.and_then(|source| source.open().ok()).map(|(mut cases, file)| {
        for (_, named) in named_kernels(&mut cases) {
            *named = code(&locate(folder_of(&file), named.as_str().unwrap_or_default()), None);
        }
        hash_named_files(&mut cases, folder_of(&file));
        cases
    });
    let (precision, deterministic, limits) = config.settings.standards();
    let mut parts = json!([
        builtin,
        config.description,
        config.signature,
        config.defines,
        config.source.or(config.reference).map(|file| code(&file, Some(&config.functions))),
        config.baseline.map(|file| code(&file, None)),
        cases,
        [json!(precision), json!(deterministic), json!(limits.max_registers), json!(limits.max_shared_bytes)],
    ]);
    if let Some(parts) = parts.as_array_mut().filter(|_| !config.fix.is_empty()) {
        parts.push(json!(config.fix));
    }
    if let Some(parts) = parts.as_array_mut().filter(|_| !config.functions.is_empty()) {
        parts.push(json!({"functions": config.functions}));
    }
    if let Some((parts, mut definition)) = parts.as_array_mut().zip(definition) {
        hash_named_files(&mut definition[1], Path::new(""));
        parts.push(definition);
    }
    format!("{RECIPE}:{}", blob::hash(parts.to_string().as_bytes()))
}

/// Puts the hash of a tensor's file in place of its name.
fn hash_named_files(value: &mut Value, folder: &Path) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| hash_named_files(item, folder)),
        Value::Object(fields) => fields.values_mut().for_each(|field| hash_named_files(field, folder)),
        Value::String(name) => {
            if let Some(hash) = hash_file(&locate(folder, name)) {
                *name = hash;
            }
        }
        _ => {}
    }
}

fn hash_file(path: &Path) -> Option<String> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    blob::copy(file, std::io::sink()).ok()
}
