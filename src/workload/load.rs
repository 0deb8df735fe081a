//! Gathers a workload from flags, a config, a folder or a built-in name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::lang::{CUDA, LANGUAGES, Language};
use kopt_harness::spec::{GemmForm, Plan, Signature, blank_comments};
use kopt_harness::support::temp_folder::TempFolder;

use super::code::Code;
use super::config::{CUBLAS, Config};
use super::formats::READERS;
use super::formats::original_run::with_saved_launches;
use super::parts::Parts;
use super::paths::has_extension;
use super::project::{Project, bad_plan};
use super::{Brief, CasesFile, Sources};
use crate::settings::Settings;
use crate::support::Blobs;

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;
const NOTHING: &str = "there is nothing to optimize\n\
    help: give --description TEXT, or --workload NAME; `kopt workloads` lists the names";

pub(crate) struct Loaded {
    pub brief: Brief,
    /// The config's, or the defaults.
    pub settings: Settings,
    /// The config's folder.
    pub home: PathBuf,
    /// Whether the settings came with a workload, and not from a file that the user named as theirs.
    pub is_foreign: bool,
    /// The file of a baseline in Python, unless it is a built-in's own.
    pub python_baseline: Option<PathBuf>,
    /// Of the reference, if that is a kernel file.
    pub reference_file: Option<PathBuf>,
    /// For a message, the headers that the reference has lost.
    pub left_out: Option<String>,
    pub notices: Vec<String>,
    /// The tensors' files. They last as long as this value.
    pub blobs: Blobs,
    project: Project,
    _folder: TempFolder,
}

impl Loaded {
    /// A kernel file, with launch lines from the original tool's saved requests if it has none.
    pub(crate) fn read_kernel(&mut self, file: &Path, signature: &Signature) -> Result<String> {
        with_saved_launches(self.project.read(file, &mut self.notices)?, file, signature)
    }
}

/// `python` is the interpreter that the user named, if any.
pub(crate) fn load(sources: &Sources, python: Option<&str>) -> Result<Loaded> {
    let mut parts = Parts::new(sources, python)?;
    READERS.iter().try_for_each(|read| read(&mut parts))?;
    let signature = settle_signature(&mut parts)?;
    let reference_file = parts.reference.as_ref().map(|code| code.file.clone());
    if let Some(code) = parts.reference.take() {
        parts.brief.reference = Some(kernel(code, signature.as_ref(), &mut parts.notices)?);
    }
    if let Some(code) = parts.initial.take() {
        parts.brief.initial = Some(kernel(code, signature.as_ref(), &mut parts.notices)?);
    }
    if let Some(named) = parts.config.baseline.take() {
        parts.brief.vendor = Some(baseline(&named, signature.as_ref(), &mut parts)?);
    }
    parts.brief.description = description(&parts, signature.as_ref())?;
    let files = parts.brief.cases.iter_mut().flat_map(|cases| cases.files.values_mut());
    for (file, data) in files.zip(&parts.tensors) {
        file.hash = data.copy_to(&parts.blobs)?;
    }
    Ok(Loaded {
        reference_file,
        home: parts.config.file.parent().unwrap_or(parts.folder.path()).into(),
        is_foreign: parts.is_foreign(),
        brief: parts.brief,
        settings: parts.config.settings,
        python_baseline: parts.python_baseline,
        left_out: parts.left_out,
        notices: parts.notices,
        blobs: parts.blobs,
        project: parts.project,
        _folder: parts.folder,
    })
}

/// A missing launch line is no fault yet, since a model may write it.
fn kernel(code: Code, signature: Option<&Signature>, notices: &mut Vec<String>) -> Result<String> {
    let name = code.name();
    let source = match signature {
        Some(signature) => with_saved_launches(code.text, &code.file, signature)?,
        None => code.text,
    };
    let by_name = LANGUAGES.iter().copied().find(|language| has_extension(&code.file, language.extension));
    let Language { name: language, kernel_mark, .. } = by_name.unwrap_or(&CUDA);
    ensure!(
        (Language::of(&source).has_kernel)(&source),
        "{name}: it holds no `{kernel_mark}` function\nhelp: give a {language} source file with the kernel in it"
    );
    if !Plan::has_launch(&source) {
        notices.push(format!("{name} has no launch line"));
    }
    let checked = match signature.filter(|_| Plan::has_launch(&source)) {
        Some(signature) => Plan::parse(&source, signature).map(drop),
        None => Plan::check_syntax(&source),
    };
    checked.map_err(bad_plan).context(name)?;
    Ok(source)
}

fn baseline(named: &Path, signature: Option<&Signature>, parts: &mut Parts) -> Result<Implementation> {
    if named.as_os_str() == CUBLAS {
        parts.brief.problem()?.as_ref().map(GemmForm::of).transpose()?;
        return Ok(Implementation::Cublas);
    }
    let source = parts.project.read(named, &mut parts.notices)?;
    if let Some(signature) = signature {
        Plan::parse(&source, signature).with_context(|| named.display().to_string())?;
    }
    Ok(Implementation::Kernel(source))
}

/// The one that was given, else that of the config beside the cases, else one made from the signature.
fn description(parts: &Parts, signature: Option<&Signature>) -> Result<String> {
    let has_reference = parts.brief.reference.is_some();
    let beside = || {
        let config = Config::read(&parts.beside_cases("config.json")?).ok()?;
        config.description.filter(|text| !text.trim().is_empty())
    };
    let named = signature
        .filter(|_| has_reference)
        .map(|signature| format!("The operation `{}`, as its reference computes it.", signature.name));
    let missing = match has_reference {
        true => "the file needs a description\nhelp: say what it computes with --description TEXT",
        false => NOTHING,
    };
    let text = parts.config.description.clone().or_else(beside).or(named).context(missing)?;
    let (text, place) = (text.trim(), parts.place_of("description", &parts.sources.description));
    ensure!(!text.is_empty(), "{place}: the description is blank\nhelp: say what the kernel computes");
    ensure!(
        text.len() <= MAX_DESCRIPTION_BYTES,
        "{place}: the description is longer than the limit of 64 KiB\nhelp: shorten it, and give code with --reference"
    );
    Ok(text.into())
}

/// Puts the signature's text in the brief, and checks the cases against it. `None` if a model must write it.
fn settle_signature(parts: &mut Parts) -> Result<Option<Signature>> {
    let (found, brief) = (find_signature(parts)?, &mut parts.brief);
    if let Some((text, place)) = found {
        check_signature(&text, brief.cases.as_ref()).context(place)?;
        brief.signature = Some(text);
    } else if let Some(cases) = &brief.cases {
        cases.check_alone()?;
    }
    let problem = brief.problem()?;
    parts.problem_checks.iter().try_for_each(|check| check(problem.as_ref()))?;
    match problem {
        Some(problem) => Ok(Some(problem.signature)),
        None => brief.signature.as_deref().map(str::parse).transpose(),
    }
}

/// The text, with its place for messages.
fn find_signature(parts: &Parts) -> Result<Option<(String, String)>> {
    let Parts { config, brief, .. } = parts;
    if let Some(text) = &config.signature {
        return Ok(Some((text.clone(), parts.place_of("signature", &parts.sources.signature))));
    }
    // With no cases, a kernel's parameters could be scratch as well as outputs, which the model can tell.
    let Some(cases) = &brief.cases else { return Ok(None) };
    if let Some(stated) = cases.signature() {
        return Ok(Some(stated));
    }
    if let Some(file) = parts.beside_cases("signature.cuh") {
        return Ok(Some((Code::read(&file)?.text, file.display().to_string())));
    }
    // A project's kernel may be a template or take a struct, and the model then writes the signature.
    let is_usable = |text: &String| !brief.one_file || text.parse::<Signature>().is_ok();
    let declared = |code: &Code| Some((only_kernel(&code.text).filter(is_usable)?, code.name()));
    Ok(parts.reference.iter().chain(&parts.initial).find_map(declared))
}

/// A manifest states the types itself, so its signature may name any.
fn check_signature(text: &str, cases: Option<&CasesFile>) -> Result<()> {
    let lenient = cases.is_some_and(|cases| cases.json.is_array()) && Signature::split(text).is_ok();
    if lenient { Ok(()) } else { text.parse::<Signature>().map(drop) }
}

/// The declaration of a source's kernel, if it has just one.
fn only_kernel(source: &str) -> Option<String> {
    let code = blank_comments(source);
    let [_, after] = code.split("__global__").collect::<Vec<_>>()[..] else { return None };
    Some(format!("__global__{}", after.split(['{', ';']).next()?))
}
