//! Turns a run's best kernel into code that runs without kopt: C++, a PyTorch package or a Rust crate.

mod branches;
mod check;
mod cpp;
mod judge;
mod names;
mod promise;
mod values;
mod variant;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use kopt_harness::lang::Image;
use kopt_harness::lang::Unit;
use kopt_harness::lang::cuda::fold_header;
use kopt_harness::spec::{
    ComputeCapability, DeviceInfo, Language, Limits, Plan, Problem, Variant, blank_comments, words,
};
use kopt_harness::worker::compile_for;
use serde_json::{Value, json};

use crate::journal::Run;
use crate::support::owned::OwnedFiles;
use crate::support::plain::one_line;
use crate::support::refuse_links;
use values::quotable;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/export/templates");

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Target {
    /// A header and a .cu file, for nvcc
    Cpp,
    /// A package with a `torch.library` operator
    Torch,
    /// A crate on cudarc
    Rust,
}

pub(crate) struct Request<'a> {
    pub target: Target,
    pub name: &'a str,
    /// The architecture to make it for, if that is not the run's own.
    pub capability: Option<ComputeCapability>,
    pub sm_count: Option<u32>,
    pub offline: bool,
    /// Is told of a download.
    pub notice: &'a dyn Fn(&str),
}

/// Files by their relative paths.
#[derive(Default)]
pub(crate) struct Export {
    pub files: Vec<(String, Vec<u8>)>,
    pub warnings: Vec<String>,
}

struct Exporter<'a> {
    run: &'a Run,
    problem: &'a Problem,
    request: &'a Request<'a>,
    /// The card that the plan is fixed to: the run's, but for what the request changes.
    device: DeviceInfo,
    export: Export,
}

/// A kernel file, and where the files that launch it go.
struct Module<'a> {
    name: &'a str,
    folder: &'a str,
    source: &'a str,
    problem: &'a Problem,
    limits: Limits,
}

impl Export {
    pub(crate) fn of(run: &Run, request: &Request) -> Result<Self> {
        crate::report::require_no_edit(run)?;
        let (state, frozen) = (run.state(), run.frozen()?);
        let best = state.best().context("the run has no correct kernel yet\nhelp: resume it")?;
        let judged_on = best.result.as_ref().and_then(|result| state.machines.get(&result.device));
        let own = &judged_on.context("the run has no device")?.device;
        let device = DeviceInfo {
            compute_capability: request.capability.unwrap_or(own.compute_capability),
            multiprocessor_count: request.sm_count.unwrap_or(own.multiprocessor_count),
            ..own.clone()
        };
        let mut export = Self { files: Vec::new(), warnings: crate::report::warnings(state) };
        if own.emulated {
            let text =
                "this kernel ran only on the emulator: it was never timed or tuned, nor checked on a GPU";
            export.warnings.push(text.into());
        } else if device != *own {
            export.warnings.push(format!("this kernel was checked and tuned on {} alone", own.name));
        }
        let source = run.source(best)?;
        branches::require_checked(&source, own.emulated, request.target)?;
        let mut exporter = Exporter { run, problem: &frozen.problem, request, device, export };
        exporter.project(&source)?;
        Ok(exporter.export)
    }

    /// Finds before the first write what would stop a later one.
    pub(crate) fn check_links(&self, folder: &Path) -> Result<()> {
        let mut parents = self.files.iter().filter_map(|(name, _)| name.rsplit_once('/'));
        parents.try_for_each(|(parent, _)| refuse_links(folder, parent))
    }

    /// The folder ends with all of these files as they are here, since an old edit may not fit the others.
    /// Returns what to say of the user's files that were in the way.
    pub(crate) fn write(&self, folder: &Path) -> Result<Vec<String>> {
        self.check_links(folder)?;
        let mut owned = OwnedFiles::open(folder)?;
        owned.keep_only(self.files.iter().map(|(name, _)| name.as_str()))?;
        self.files.iter().try_for_each(|(name, bytes)| owned.replace(name, bytes))?;
        Ok(owned.notices().to_vec())
    }
}

impl Exporter<'_> {
    fn language(&self) -> Language {
        [Language::Cpp, Language::Python, Language::Rust][self.request.target as usize]
    }

    fn add(&mut self, path: &str, template: &str, values: &Value) -> Result<()> {
        let text = crate::support::fill_in(&TEMPLATES, &format!("{template}.tmpl"), values)?;
        self.export.files.push((path.into(), text.into_bytes()));
        Ok(())
    }

    fn compile(&self, units: &[Unit]) -> Result<Vec<Image>> {
        compile_for(self.device.compute_capability, units, self.request.offline, self.request.notice)
    }

    fn project(&mut self, source: &str) -> Result<()> {
        let (&Request { name, target, .. }, problem) = (self.request, self.problem);
        let (folder, test, template) = match target {
            Target::Cpp => (String::new(), "test/check.cu", "check.cu"),
            Target::Torch => (format!("kopt_{name}/"), "test/check.py", "check.py"),
            Target::Rust => ("src/".into(), "tests/check/main.rs", "check.rs"),
        };
        let limits = self.run.state().settings.limits();
        let mut values = self.module(&Module { name, folder: &folder, source, problem, limits })?;
        judge::add(self, source, &mut values)?;
        values["cases"] = check::cases(self, test)?;
        values["warnings"] = self.export.warnings.iter().map(|text| one_line(text, usize::MAX)).collect();
        self.add(test, template, &values)?;
        self.add("README.md", "README.md", &values)?;
        match target {
            Target::Cpp => Ok(()),
            Target::Torch => self.add("pyproject.toml", "pyproject.toml", &values),
            Target::Rust => {
                let sweep = self.compile(&[check::sweep()])?.remove(0);
                self.export.files.push(("tests/check/sweep.cubin".into(), sweep.bytes));
                self.add("Cargo.toml", "Cargo.toml", &values)
            }
        }
    }

    /// Adds the files that launch one kernel file. Returns the values that they were made from.
    fn module(&mut self, &Module { name, folder, source, problem, limits }: &Module) -> Result<Value> {
        let (plan, target) = (Plan::parse(source, &problem.signature)?, self.request.target);
        let dispatch = plan.dispatch(problem, &self.device, limits)?;
        let unit = |each: &Variant| Unit::new(&plan, &each.configuration, each.kernels.clone(), limits);
        let units: Vec<Unit> = dispatch.variants.iter().map(unit).collect();
        let images = if target == Target::Cpp { Vec::new() } else { self.compile(&units)? };

        let mut values = values::of(problem, &dispatch, &images, self.language())?;
        let (device, file) = (&self.device, names::cpp_file(name, source));
        let (lines, code) = (Plan::lines_of(source), blank_comments(&fold_header(source)));
        let plan_uses = |constant| words(&lines).any(|word| word == constant);
        let fields = json!({
            "name": name,
            "file": file,
            "function": names::python_function(name),
            "operator": names::operator(name),
            "target": format!("{target:?}").to_lowercase(),
            "description": quotable(&one_line(&self.run.frozen()?.description, 400)),
            "device": quotable(&device.name),
            "emulated": device.emulated,
            "architecture": device.compute_capability.architecture(),
            // Blocks that wait for each other need as many SMs as they were counted for.
            "least_sms": plan_uses("SM_COUNT").then_some(device.multiprocessor_count),
            // Compiled for another, it would run code that was never checked, or none at all.
            "only_architecture": (plan_uses("ARCH") || code.contains("__CUDA_ARCH"))
                .then(|| device.compute_capability.number()),
        });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| values[key] = value.clone());
        match target {
            Target::Cpp => {
                cpp::add_sources(&mut values, name, &dispatch, &units);
                self.add(&format!("{folder}{file}.h"), "launch.h", &values)?;
                self.add(&format!("{folder}{file}.cu"), "launch.cu", &values)?;
                return Ok(values);
            }
            Target::Torch => {
                ensure!(
                    values["first_input"].is_string(),
                    "a PyTorch operator needs an input tensor\nhelp: export --to cpp"
                );
                self.add(&format!("{folder}__init__.py"), "package.py", &values)?;
                for part in ["operator", "driver", "autograd"] {
                    self.add(&format!("{folder}_{part}.py"), &format!("{part}.py"), &values)?;
                }
            }
            Target::Rust => {
                let root = if name == self.request.name { "lib" } else { "mod" };
                self.add(&format!("{folder}{root}.rs"), "module.rs", &values)?;
                self.add(&format!("{folder}driver.rs"), "driver.rs", &values)?;
            }
        }
        let readable = plan.standalone(&dispatch.variants[0].configuration);
        self.export.files.push((format!("{folder}kernel.cu"), readable.into_bytes()));
        let cubins = images
            .into_iter()
            .enumerate()
            .map(|(number, image)| (format!("{folder}{number}.cubin"), image.bytes));
        self.export.files.extend(cubins);
        Ok(values)
    }
}
