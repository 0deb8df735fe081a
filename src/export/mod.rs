//! Turns a run's best kernel into code that runs without kopt: C++, a PyTorch package or a Rust crate.

mod check;
mod cpp;
mod values;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use kopt_harness::compile::{Image, Unit};
use kopt_harness::device::{ComputeCapability, DeviceInfo};
use kopt_harness::spec::{Dispatch, Language, Plan, Problem};
use kopt_harness::torch::is_script;
use kopt_harness::worker::compile_for;
use serde_json::{Value, json};

use crate::report::plain::one_line;
use crate::run::{Run, write_atomically};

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

/// Files by their relative paths.
#[derive(Default)]
pub(crate) struct Export {
    pub files: Vec<(String, Vec<u8>)>,
    pub warnings: Vec<String>,
}

struct Exporter<'a> {
    run: &'a Run,
    problem: &'a Problem,
    target: Target,
    /// The run's, which the plan is fixed to.
    device: &'a DeviceInfo,
    capability: ComputeCapability,
    export: Export,
}

impl Export {
    /// `capability` is the architecture to compile for, if that is not the run's own.
    pub(crate) fn of(
        run: &Run,
        target: Target,
        name: &str,
        capability: Option<ComputeCapability>,
    ) -> Result<Self> {
        let (state, frozen) = (run.state(), run.frozen()?);
        let best = state.best().context("the run has no correct kernel yet\nhelp: resume it")?;
        let judged_on = best.result.as_ref().and_then(|result| state.machines.get(&result.device));
        let device = &judged_on.context("the run has no device")?.device;
        let capability = capability.unwrap_or(device.compute_capability);
        let mut exporter =
            Exporter { run, problem: &frozen.problem, target, device, capability, export: Self::default() };
        if device.emulated {
            exporter.warn(
                "this kernel ran only on the emulator: it was never timed or tuned, nor checked on a GPU",
            );
        } else if capability != device.compute_capability {
            exporter.warn(&format!("this kernel was checked and tuned on {} alone", device.name));
        }

        let source = run.source(best)?;
        // PyTorch cannot be part of every export, so a kernel that agreed with it stands in.
        let judge = match state.baseline().filter(|_| is_script(&frozen.reference)) {
            Some(first) => run.source(first)?,
            None => frozen.reference.clone(),
        };
        let judge = Some(judge).filter(|judge| *judge != source && !is_script(judge));
        if judge.is_none() {
            exporter.warn("the run has no second kernel, so the export's test cannot compare results");
        }
        exporter.project(name, &source, judge.as_deref())?;
        Ok(exporter.export)
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        for (name, bytes) in &self.files {
            let path = folder.join(name);
            let parent = path.parent().unwrap_or(folder);
            std::fs::create_dir_all(parent).with_context(|| format!("cannot create {}", parent.display()))?;
            write_atomically(&path, bytes)?;
        }
        Ok(())
    }
}

impl Exporter<'_> {
    fn warn(&mut self, text: &str) {
        self.export.warnings.push(text.into());
    }

    fn language(&self) -> Language {
        [Language::Cpp, Language::Python, Language::Rust][self.target as usize]
    }

    fn add(&mut self, path: &str, template: &str, values: &Value) -> Result<()> {
        let text = crate::prompts::fill_in(&TEMPLATES, &format!("{template}.tmpl"), values)?;
        self.export.files.push((path.into(), text.into_bytes()));
        Ok(())
    }

    fn compile(&self, units: &[Unit]) -> Result<Vec<Image>> {
        let device =
            DeviceInfo { emulated: false, compute_capability: self.capability, ..self.device.clone() };
        compile_for(&device, units, self.run.state().settings.offline)
    }

    fn project(&mut self, name: &str, source: &str, judge: Option<&str>) -> Result<()> {
        let (folder, judge_name) = (format!("kopt_{name}/"), format!("{name}_reference"));
        let (own_folder, judge_folder, test, template) = match self.target {
            Target::Cpp => ("", "test/".into(), "test/check.cu", "check.cu"),
            Target::Torch => {
                (folder.as_str(), format!("test/kopt_{judge_name}/"), "test/check.py", "check.py")
            }
            Target::Rust => ("src/", "tests/check/reference/".into(), "tests/check/main.rs", "check.rs"),
        };
        let mut values = self.module(name, source, own_folder, true)?;
        (values["compares"], values["cases"]) = (json!(judge.is_some()), check::cases(self, test)?);
        if values["cases"] != json!([]) {
            judge
                .iter()
                .try_for_each(|judge| self.module(&judge_name, judge, &judge_folder, false).map(drop))?;
            self.add(test, template, &values)?;
        }
        self.add("README.md", "README.md", &values)?;
        match self.target {
            Target::Cpp => Ok(()),
            Target::Torch => self.add("pyproject.toml", "pyproject.toml", &values),
            Target::Rust => {
                let sweep = self.compile(&[check::sweep()])?.remove(0);
                self.export.files.push(("tests/check/sweep.cubin".into(), sweep.bytes));
                self.add("Cargo.toml", "Cargo.toml", &values)
            }
        }
    }

    /// The files that launch one kernel file. Returns the values that they were made from.
    fn module(&mut self, name: &str, source: &str, folder: &str, is_main: bool) -> Result<Value> {
        let (plan, state) = (Plan::parse(source, &self.problem.signature)?, self.run.state());
        let limits = if is_main { state.settings.limits() } else { Default::default() };
        let dispatch: Dispatch = plan.dispatch(self.problem, self.device, limits)?;
        let units: Vec<Unit> = dispatch.variants.iter().map(|variant| variant.unit.clone()).collect();
        let images = if self.target == Target::Cpp { Vec::new() } else { self.compile(&units)? };

        let mut values = values::of(self.problem, &dispatch, &images, self.language())?;
        let description = one_line(&self.run.frozen()?.description, 400);
        let fields = json!({
            "name": name,
            "target": format!("{:?}", self.target).to_lowercase(),
            "description": description.replace('\\', "/").replace('"', "'"),
            "device": self.device.name,
            "emulated": self.device.emulated,
            "architecture": self.capability.architecture(),
        });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| values[key] = value.clone());
        match self.target {
            Target::Cpp => {
                cpp::add_sources(&mut values, &plan, &dispatch);
                self.add(&format!("{folder}{name}.h"), "launch.h", &values)?;
                self.add(&format!("{folder}{name}.cu"), "launch.cu", &values)?;
                return Ok(values);
            }
            Target::Torch => {
                ensure!(
                    values["first_input"].is_string(),
                    "a PyTorch operator needs an input tensor\nhelp: export --to cpp"
                );
                self.add(&format!("{folder}__init__.py"), "operator.py", &values)?;
                self.add(&format!("{folder}_driver.py"), "driver.py", &values)?;
            }
            Target::Rust => {
                self.add(
                    &format!("{folder}{}.rs", if is_main { "lib" } else { "mod" }),
                    "module.rs",
                    &values,
                )?;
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
