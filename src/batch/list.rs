//! The workloads of a batch, from folders, built-in names and JSON Lines files, and what their runs were made from.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use kopt_harness::spec::{suggestion, words};
use kopt_harness::support::blob;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::journal::Run;
use crate::support::{DirLock, from_json, read_json_lines};
use crate::workload::{Sources, builtins, definition_at, definitions_in, fingerprint};

const MAX_NAME_BYTES: usize = 100;
/// What Windows refuses, which covers Unix.
const NOT_IN_NAMES: &str = r#"/\:*?"<>|"#;

pub(crate) struct Item {
    /// Of its folder among the results.
    pub name: String,
    pub sources: Sources,
    /// The interpreter that the user named.
    python: Option<String>,
    fingerprint: OnceLock<String>,
}

impl Item {
    fn new(name: String, sources: Sources) -> Self {
        Self { name, sources, python: None, fingerprint: OnceLock::new() }
    }

    /// It reads every file of the workload, so it is taken once.
    pub(crate) fn fingerprint(&self) -> &str {
        self.fingerprint.get_or_init(|| fingerprint(&self.sources, self.python.as_deref()))
    }
}

/// The fields are those of a config's `workload`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Line {
    name: Option<String>,
    workload: Option<String>,
    description: Option<String>,
    signature: Option<String>,
    reference: Option<PathBuf>,
    initial_kernel: Option<PathBuf>,
    source: Option<PathBuf>,
    functions: Option<Vec<String>>,
    input_cases: Option<PathBuf>,
    baseline: Option<String>,
    include_dirs: Option<Vec<PathBuf>>,
    defines: Option<Vec<String>>,
    fix: Option<Vec<String>>,
}

pub(crate) fn list(inputs: &[PathBuf], python: Option<&str>) -> Result<Vec<Item>> {
    let mut items: Vec<Item> = Vec::new();
    for input in inputs {
        let is_list = input.is_file() && definition_at(input).is_none();
        let found = if is_list { lines(input)? } else { folders(input)? };
        let help = "help: give folders that have a config.json, a folder of those, definitions, built-in names or a JSON Lines file";
        ensure!(!found.is_empty(), "{} holds no workloads\n{help}", input.display());
        for item in found {
            ensure!(
                items.iter().all(|known| !known.name.eq_ignore_ascii_case(&item.name)),
                "two workloads are named `{}`\nhelp: list them in a JSON Lines file, each with its own `name`",
                item.name
            );
            items.push(Item { python: python.map(Into::into), ..item });
        }
    }
    Ok(items)
}

pub(crate) fn stem(path: &Path) -> String {
    let path = if path.file_name().is_some() { path.into() } else { path.canonicalize().unwrap_or_default() };
    // Each of SOL-ExecBench's problems has a file of this name, in a folder of its own.
    if path.is_file() && path.ends_with("definition.json") {
        return stem(&Path::new(".").join(&path).with_file_name(""));
    }
    if path.is_file() { path.file_stem() } else { path.file_name() }.unwrap_or_default().display().to_string()
}

fn folders(input: &Path) -> Result<Vec<Item>> {
    let item = |path: PathBuf| Item::new(stem(&path), Sources { workload: Some(path), ..Sources::default() });
    let is_workload = |path: &Path| path.join("config.json").is_file() || definition_at(path).is_some();
    if is_workload(input) || builtins().any(|builtin| Path::new(builtin.name()) == input) {
        return Ok(vec![item(input.into())]);
    }
    let entries = input.read_dir().ok().with_context(|| {
        let names = builtins().map(|builtin| builtin.name());
        format!(
            "no folder, file or built-in workload is named `{}`{}",
            input.display(),
            suggestion(&input.to_string_lossy(), names)
        )
    })?;
    let mut found: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(|path| is_workload(path)).collect();
    found.extend(definitions_in(input));
    found.sort();
    found.dedup();
    Ok(found.into_iter().map(item).collect())
}

fn lines(file: &Path) -> Result<Vec<Item>> {
    let item = |(number, json)| of_line(json, file).with_context(|| format!("line {number}"));
    read_json_lines(file)?.into_iter().map(item).collect()
}

fn of_line(json: Value, file: &Path) -> Result<Item> {
    let json = if json.is_string() { json!({"workload": json}) } else { json };
    ensure!(json.is_object(), "{}: expected an object, or a workload's name in quotes", file.display());
    let line: Line = from_json(&json, file, "")?;
    let beside = |path: &Path| file.with_file_name("").join(path.to_string_lossy().replace('\\', "/"));
    let named_or_beside =
        |name: &String| Some(beside(name.as_ref())).filter(|path| path.exists()).unwrap_or(name.into());
    let sources = Sources {
        workload: line.workload.as_ref().map(named_or_beside),
        config: None,
        description: line.description,
        signature: line.signature,
        reference: line.reference.as_deref().map(beside),
        initial_kernel: line.initial_kernel.as_deref().map(beside),
        source: line.source.as_deref().map(beside),
        input_cases: line.input_cases.as_deref().map(beside),
        baseline: line.baseline.as_ref().map(named_or_beside),
        include_dir: line.include_dirs.iter().flatten().map(|path| beside(path)).collect(),
        functions: line.functions.unwrap_or_default(),
        defines: line.defines.unwrap_or_default(),
        fix: line.fix.unwrap_or_default(),
        allclose: None,
        by_agent: false,
    };
    let name = line.name.unwrap_or_else(|| default_name(&sources, json));
    let is_plain =
        !name.contains(|c: char| c.is_control() || NOT_IN_NAMES.contains(c)) && !name.starts_with('.');
    ensure!(
        is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
        "{}: {name:?} cannot name a folder\nhelp: give a `name` of 1 to {MAX_NAME_BYTES} bytes, with no leading dot and none of {NOT_IN_NAMES}",
        file.display()
    );
    Ok(Item::new(name, sources))
}

/// A line with more than a workload's name ends in a hash of itself, so that an edited line is new work.
fn default_name(sources: &Sources, mut line: Value) -> String {
    let file = [&sources.workload, &sources.source, &sources.reference].into_iter().flatten().next();
    let opening = words(sources.description.as_deref().unwrap_or("workload")).take(4);
    let start = file.map_or_else(|| Vec::from_iter(opening).join("-").to_lowercase(), |file| stem(file));
    if sources.workload.is_some() && line.as_object().is_some_and(|fields| fields.len() == 1) {
        return start;
    }
    line.sort_all_objects();
    let hash = blob::hash(line.to_string().as_bytes());
    format!("{}-{}", &start[..start.floor_char_boundary(60)], &hash[..6])
}

/// The file beside a workload's run. It says what the run was made from, and whoever works on the run locks it.
pub(super) const CLAIM: &str = "workload.sha256";

/// `None` where no batch has tried a workload in this folder.
pub(crate) fn made_from(folder: &Path) -> Option<String> {
    std::fs::read_to_string(folder.join(CLAIM)).ok().filter(|text| !text.is_empty())
}

/// Keeps two commands from both starting the run.
pub(crate) fn claim(item: &Item, folder: &Path, run: &Path) -> Result<DirLock> {
    let open = || {
        std::fs::create_dir_all(folder)?;
        File::options().write(true).create(true).truncate(false).open(folder.join(CLAIM))
    };
    let file = open()
        .with_context(|| format!("cannot write in {}; choose another --results-dir", folder.display()))?;
    let mut hold = DirLock::take(file, folder)?;
    if !Run::exists(run) {
        hold.0.set_len(0)?;
        hold.0.write_all(item.fingerprint().as_bytes())?;
    }
    Ok(hold)
}
