//! The steps that make an export, for any target.

use anyhow::Result;
use include_dir::Dir;
use kopt_harness::lang::cuda::fold_header;
use kopt_harness::lang::{Image, Language, Unit};
use kopt_harness::spec::{self, DeviceInfo, Limits, Plan, Problem, Variant, blank_comments, words};
use kopt_harness::worker::compile_for;
use serde_json::{Value, json};

use super::literals::quotable;
use super::module::Module;
use super::{Export, Request, names, values};
use crate::journal::Run;
use crate::support::fill_in;
use crate::support::plain::one_line;

/// What an export holds of a kernel file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// For the user's nvcc or Triton to compile.
    Source,
    /// They are compiled now, and the source is only there to be read.
    Cubins,
}

/// All that differs between targets, but for how their languages spell names, types and expressions.
pub(super) struct Writer {
    pub language: spec::Language,
    pub cuda: Form,
    pub triton: Form,
    /// Among them is `usage.md.tmpl`, the README's section on use.
    pub templates: Dir<'static>,
    /// The test's path, and its template.
    pub test: (&'static str, &'static str),
    /// The folder of the best kernel's files, from its name.
    pub folder: fn(&str) -> String,
    /// The folder of a kernel that only the test needs, from its name and its part, such as `reference`.
    pub test_folder: fn(&str, &str) -> String,
    /// Adds the files that launch one kernel file.
    pub add_module: fn(&mut Exporter, &Module, &mut Value) -> Result<()>,
    /// Adds the files that make the whole a package.
    pub add_package: fn(&mut Exporter, &Value) -> Result<()>,
    /// Adds a PyTorch reference, where the test can run one, and says how the README names it.
    pub add_script: Option<fn(&mut Exporter, &str) -> &'static str>,
}

pub(super) struct Exporter<'a> {
    pub run: &'a Run,
    pub problem: &'a Problem,
    pub request: &'a Request<'a>,
    pub writer: &'static Writer,
    /// The card that the plan is fixed to: the run's, but for what the request changes.
    pub device: DeviceInfo,
    pub export: Export,
}

impl Exporter<'_> {
    /// Adds a file from one of the target's templates.
    pub(super) fn add(&mut self, path: &str, template: &str, values: &Value) -> Result<()> {
        let text = fill_in(&[&self.writer.templates], &format!("{template}.tmpl"), values)?;
        self.export.files.push((path.into(), text.into_bytes()));
        Ok(())
    }

    pub(super) fn compile(&self, units: &[Unit]) -> Result<Vec<Image>> {
        let &Request { offline, python, notice, .. } = self.request;
        compile_for(self.device.compute_capability, units, offline, python, notice)
    }

    /// Adds the files that launch one kernel file. Returns the values that they were made from.
    pub(super) fn module(
        &mut self,
        name: &str,
        folder: &str,
        source: &str,
        problem: &Problem,
        limits: Limits,
    ) -> Result<Value> {
        let language = Language::of(source);
        let form = if language.compiles_as_cuda { self.writer.cuda } else { self.writer.triton };
        let plan = Plan::parse(source, &problem.signature)?;
        let (dispatch, units, images) = if form == Form::Cubins {
            plan.dispatch_compiled(problem, &self.device, limits, |units| self.compile(units))?
        } else {
            let dispatch = plan.dispatch(problem, &self.device, limits)?;
            let unit = |each: &Variant| Unit::new(&plan, &each.configuration, each.kernels.clone(), limits);
            let units = dispatch.variants.iter().map(unit).collect();
            (dispatch, units, Vec::new())
        };

        let module = Module { name, folder, source, dispatch: &dispatch, units: &units, images: &images };
        let mut values = values::of(problem, &plan, &module, self.writer.language)?;
        self.describe(name, source, &mut values)?;
        (values["extension"], values["folder"]) = (language.extension.into(), folder.into());
        values["has_cubins"] = (form == Form::Cubins).into();
        values["kernel_file"] = language.file("kernel").into();
        (self.writer.add_module)(self, &module, &mut values)?;
        if form == Form::Cubins {
            let readable = plan.standalone(&dispatch.variants[0].configuration);
            let path = format!("{folder}{}", values["kernel_file"].as_str().unwrap_or_default());
            self.export.files.push((path, readable.into_bytes()));
        }
        Ok(values)
    }

    /// Adds a module's names, and what it asks of a card.
    fn describe(&self, name: &str, source: &str, values: &mut Value) -> Result<()> {
        let (device, file) = (&self.device, names::cpp_file(name, source));
        let (lines, code) = (Plan::lines_of(source), blank_comments(&fold_header(source)));
        // These choose no code. They only keep a kernel from the cards that cannot compile it.
        let is_floor =
            |line: &&str| ["75", "80"].iter().any(|n| *line == format!("// kopt: require ARCH >= {n}"));
        let plan_uses = |constant| {
            lines.lines().filter(|line| !is_floor(line)).flat_map(words).any(|word| word == constant)
        };
        let fields = json!({
            "name": name,
            "file": file,
            "function": names::python_function(name),
            "operator": names::operator(name),
            "description": quotable(&one_line(&self.run.frozen()?.description, 400)),
            "device": quotable(&device.name),
            "emulated": device.emulated,
            "made_for": match device.emulated {
                true => format!("{} (checked on the CPU emulator only)", device.compute_capability.architecture()),
                false => quotable(&device.name),
            },
            "architecture": device.compute_capability.architecture(),
            // Blocks that wait for each other need as many SMs as they were counted for.
            "least_sms": plan_uses("SM_COUNT").then_some(device.multiprocessor_count),
            // Compiled for another, it would run code that was never checked, or none at all.
            "only_architecture": (plan_uses("ARCH") || code.contains("__CUDA_ARCH"))
                .then(|| device.compute_capability.number()),
        });
        fields.as_object().into_iter().flatten().for_each(|(key, value)| values[key] = value.clone());
        Ok(())
    }
}
