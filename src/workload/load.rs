//! Gathers a workload from flags, a config, a folder or a built-in name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kopt_harness::check::Implementation;
use kopt_harness::lang::torch::{default_python, is_script};
use kopt_harness::spec::{GemmForm, MAX_SOURCE_BYTES, Plan, Signature, blank_comments, suggestion};
use kopt_harness::support::temp_folder::TempFolder;

use serde_json::Value;

use super::config::{CUBLAS, CasesSource, Config, read_json};
use super::paths::{folder_of, locate};
use super::project::{Project, check_tables};
use super::{Brief, CasesFile, Sources, builtins, requests, script};
use crate::settings::Settings;
use crate::support::{Blobs, read_text, with_help};

const MAX_DESCRIPTION_BYTES: usize = 64 << 10;
const PLAN_HELP: &str = "correct the file's `// kopt:` lines";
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
    let folder = TempFolder::private()?;
    let (blobs, mut brief) = (Blobs::create(folder.path())?, Brief::default());
    let config = match (&sources.workload, &sources.config) {
        (Some(workload), _) => {
            Config::read(&find_config(workload, folder.path(), &mut brief)?)?.with_own_headers()
        }
        (None, Some(file)) => Config::read(file)?,
        (None, None) => Config::default(),
    };
    let home = config.file.parent().unwrap_or(folder.path()).to_owned();
    let is_foreign = sources.workload.is_some();

    let project = Project::new(
        [sources.include_dir.clone(), config.include_dirs].concat(),
        &[config.defines, sources.defines.clone()].concat(),
    )?;
    let (mut beside_cases, mut notices) = (None, config.notices);
    if let Some(source) = sources.input_cases.clone().map(CasesSource::File).or(config.cases) {
        let (mut json, file) = match source {
            CasesSource::File(file) => (read_json(&file)?, file),
            CasesSource::Inline(json, file) => (json, file),
        };
        embed_kernels(&mut json, &file, &project, &mut notices)?;
        let cases = CasesFile::import(json, &file, &blobs)?;
        (brief.cases, beside_cases) = (Some(cases), Some(folder_of(&file).to_owned()));
    }
    let neighbour =
        |name: &str| beside_cases.as_ref().map(|folder| folder.join(name)).filter(|file| file.is_file());

    let own = sources.source.clone().or(config.source.filter(|_| sources.reference.is_none()));
    let initial = sources.initial_kernel.clone().or(config.initial.filter(|_| own.is_none()));
    let reference = own.clone().or(sources.reference.clone()).or(config.reference);
    brief.one_file = own.is_some();
    let read = |file: &Option<PathBuf>| {
        file.as_deref().map(|file| read_text(file, MAX_SOURCE_BYTES as u64)).transpose()
    };
    let (mut reference_text, initial_text) = (read(&reference)?, read(&initial)?);
    let mut derived_description = None;
    let is_python = |text: &mut String| {
        is_script(text) || reference.as_ref().is_some_and(|file| file.extension() == Some("py".as_ref()))
    };
    let script = reference_text.take_if(is_python);
    if let Some((file, source)) = reference.as_ref().zip(script.as_ref()) {
        ensure!(
            python.is_some() || !is_foreign || sources.reference.is_some(),
            "{} is Python, and would run with your rights\nhelp: if you trust it, name an interpreter, as in --python python3",
            file.display()
        );
        ensure!(
            is_script(source),
            "{}: it has no `get_inputs`\nhelp: docs/pytorch.md says what the file needs",
            file.display()
        );
        if brief.cases.is_none() {
            let python = python
                .map(Into::into)
                .or(config.settings.python.clone().filter(|_| !is_foreign))
                .unwrap_or_else(default_python);
            let (derived, cases) = script::derive(file, source, &python, folder.path(), &blobs)?;
            (brief.cases, derived_description) = (Some(cases), Some(derived.description));
        }
    }
    let mut bundled = |file: &Option<PathBuf>, text: Option<String>| {
        file.as_ref()
            .zip(text)
            .map(|(file, text)| {
                // The user's line numbers hold only until something is put into the file.
                Plan::check_syntax(&text)
                    .map_err(|error| with_help(error, PLAN_HELP))
                    .with_context(|| file.display().to_string())?;
                project.bundle(&text, file, &mut notices)
            })
            .transpose()
    };
    let (reference_text, initial_text) =
        (bundled(&reference, reference_text)?, bundled(&initial, initial_text)?);
    // A run's reference was accepted when the run began, and must go on opening.
    if let Some((file, text)) = reference
        .as_ref()
        .zip(reference_text.as_ref())
        .filter(|(file, _)| !folder_of(file).join("journal.jsonl").is_file())
    {
        notices.extend(check_tables(text).with_context(|| file.display().to_string())?);
    }
    let stated = (sources.signature.clone().map(|text| (text, "--signature".to_owned())))
        .or(config.signature.map(|text| (text, format!("{}: workload.signature", config.file.display()))))
        .or(brief.cases.as_ref().and_then(CasesFile::signature));
    let kernels = [(&reference, &reference_text), (&initial, &initial_text)];
    let found = match (stated, neighbour("signature.cuh")) {
        (Some(stated), _) => Some(stated),
        (None, Some(file)) => Some((read_text(&file, MAX_SOURCE_BYTES as u64)?, file.display().to_string())),
        // With no cases, a kernel's parameters could be scratch as well as outputs, which the model can tell.
        (None, None) if brief.cases.is_none() => None,
        (None, None) => kernels.into_iter().find_map(|(file, text)| {
            // A project's kernel may be a template or take a struct, and the model then writes the signature.
            let declared =
                only_kernel(text.as_ref()?).filter(|text| own.is_none() || text.parse::<Signature>().is_ok());
            Some((declared?, file.as_ref()?.display().to_string()))
        }),
    };
    if let Some((text, place)) = found {
        check_signature(&text, brief.cases.as_ref()).context(place)?;
        brief.signature = Some(text);
    }
    if let (Some(cases), None) = (&brief.cases, &brief.signature) {
        cases.check_alone()?;
    }
    let signature = match (brief.problem()?, &brief.signature) {
        (Some(problem), _) => Some(problem.signature),
        (None, text) => text.as_deref().map(str::parse::<Signature>).transpose()?,
    };

    let mut kernel = |file: &Option<PathBuf>, text: Option<String>| {
        let Some((file, text)) = file.as_ref().zip(text) else { return Ok(None) };
        let source = match &signature {
            Some(signature) => with_saved_launches(text, file, signature)?,
            None => text,
        };
        check_kernel(&source, signature.as_ref()).with_context(|| file.display().to_string())?;
        if !Plan::has_launch(&source) {
            notices.push(format!("{} has no launch line", file.display()));
        }
        anyhow::Ok(Some(source))
    };
    (brief.reference, brief.initial) = (kernel(&reference, reference_text)?, kernel(&initial, initial_text)?);

    if script.is_some() {
        script::check(&brief.problem()?.context(
            "the cases of a PyTorch reference need a signature\nhelp: leave both out, and kopt derives them",
        )?)?;
    }

    brief.vendor = match sources.baseline.clone().or(config.baseline) {
        None => script.as_ref().map(|_| Implementation::Torch { compiled: true }),
        Some(name) if name.as_os_str() == CUBLAS => {
            brief.problem()?.iter().try_for_each(|problem| GemmForm::of(problem).map(drop))?;
            Some(Implementation::Cublas)
        }
        Some(file) => {
            let source = project.read(&file, &mut notices)?;
            signature
                .iter()
                .try_for_each(|signature| Plan::parse(&source, signature).map(drop))
                .with_context(|| file.display().to_string())?;
            Some(Implementation::Kernel(source))
        }
    };

    brief.reference = brief.reference.or(script);
    let remembered =
        || Config::read(&neighbour("config.json")?).ok()?.description.filter(|text| !text.trim().is_empty());
    let named = || {
        signature
            .filter(|_| brief.reference.is_some())
            .map(|signature| format!("The operation `{}`, as its reference computes it.", signature.name))
    };
    let place = match sources.description {
        Some(_) => "--description".into(),
        None => format!("{}: workload.description", config.file.display()),
    };
    let description = sources
        .description
        .clone()
        .or(config.description)
        .or(derived_description)
        .or_else(remembered)
        .or_else(named);
    let missing = if brief.reference.is_some() {
        "the file needs a description\nhelp: say what it computes with --description TEXT"
    } else {
        NOTHING
    };
    brief.description = description.context(missing)?.trim().into();
    ensure!(
        !brief.description.is_empty(),
        "{place}: the description is blank\nhelp: say what the kernel computes"
    );
    ensure!(
        brief.description.len() <= MAX_DESCRIPTION_BYTES,
        "{place}: the description is longer than the limit of 64 KiB\nhelp: shorten it, and give code with --reference"
    );
    // Library kernels compute what the built-in reference does, and nothing else.
    if sources.signature.is_some() || sources.reference.is_some() || brief.one_file {
        brief.library.clear();
    }
    Ok(Loaded {
        brief,
        settings: config.settings,
        home,
        is_foreign,
        notices,
        blobs,
        project,
        _folder: folder,
    })
}

/// Puts the text of the set-up and canonical kernels in place of their files' names.
fn embed_kernels(cases: &mut Value, file: &Path, project: &Project, notices: &mut Vec<String>) -> Result<()> {
    for field in ["setup", "canonical"] {
        if let Some(Value::String(named)) = cases.get_mut(field)
            && !named.contains("__global__")
        {
            *named = project
                .read(&locate(folder_of(file), named), notices)
                .with_context(|| format!("{}: {field}", file.display()))?;
        }
    }
    Ok(())
}

/// A folder of that name comes before a built-in workload, which is unpacked into `spare`.
fn find_config(workload: &Path, spare: &Path, brief: &mut Brief) -> Result<PathBuf> {
    let (config, name) = (workload.join("config.json"), workload.to_string_lossy());
    if config.exists() {
        return Ok(config);
    }
    if let Some(builtin) = builtins().find(|builtin| builtin.name() == name) {
        builtin.unpack(spare)?;
        (brief.builtin, brief.library) = (Some(name.into()), builtin.kernels());
        return Ok(spare.join("config.json"));
    }
    match workload.metadata() {
        Ok(found) if found.is_dir() => {
            bail!("{name} has no config.json\nhelp: a workload is a folder with one; see docs/workloads.md")
        }
        Ok(_) => Ok(workload.into()),
        // Reading it fails, and says where kopt looked.
        Err(_) if workload.extension().is_some_and(|extension| extension == "json") => Ok(workload.into()),
        Err(_) => bail!(
            "no folder or built-in workload is named `{name}`{}",
            suggestion(&name, builtins().map(|builtin| builtin.name()))
        ),
    }
}

fn with_saved_launches(source: String, file: &Path, signature: &Signature) -> Result<String> {
    let recovered =
        if Plan::has_launch(&source) { String::new() } else { requests::launch_lines(file, signature)? };
    Ok(if recovered.is_empty() { source } else { format!("{}\n\n{recovered}", source.trim_end()) })
}

/// A manifest states the types itself, so its signature may name any.
fn check_signature(text: &str, cases: Option<&CasesFile>) -> Result<()> {
    let lenient = cases.is_some_and(|cases| cases.json.is_array()) && Signature::split(text).is_ok();
    if lenient { Ok(()) } else { text.parse::<Signature>().map(drop) }
}

/// A missing launch line is no fault yet, since a model may write it.
fn check_kernel(source: &str, signature: Option<&Signature>) -> Result<()> {
    ensure!(
        blank_comments(source).contains("__global__"),
        "it holds no `__global__` function\nhelp: give a CUDA source file with the kernel in it"
    );
    let checked = match signature.filter(|_| Plan::has_launch(source)) {
        Some(signature) => Plan::parse(source, signature).map(drop),
        None => Plan::check_syntax(source),
    };
    checked.map_err(|error| with_help(error, PLAN_HELP))
}

/// The declaration of a source's kernel, if it has just one.
fn only_kernel(source: &str) -> Option<String> {
    let code = blank_comments(source);
    let [_, after] = code.split("__global__").collect::<Vec<_>>()[..] else { return None };
    Some(format!("__global__{}", after.split(['{', ';']).next()?))
}
