//! A kernel file, compiled for each configuration that is needed and bound to buffers.

use std::cell::RefCell;

use anyhow::Context;

use super::{Contender, Rig};
use crate::compile::{Kernel, Parameter, Unit};
use crate::device::{Argument, Buffer, Call, DeviceInfo, Launch, Module};
use crate::spec::{
    Configuration, Instance, Limits, Plan, Resolved, ResolvedLaunch, ResolvedMap, ResolvedScratch, Signature,
    Tuned, Value,
};
use crate::verdict::{Fault, Outcome, Verdict};

const TENSOR_MAP_BYTES: usize = 128;

struct Build {
    configuration: Configuration,
    unit: Unit,
    kernels: Vec<Kernel>,
    module: Module,
    log: String,
}

impl Build {
    fn serves(&self, resolved: &Resolved) -> bool {
        self.configuration == resolved.configuration
            && resolved.launches.iter().all(|launch| self.unit.kernels.contains(&launch.kernel))
    }
}

pub(crate) struct Program {
    rig: Rig,
    pub(super) source: String,
    plan: Plan,
    pub(super) limits: Limits,
    /// As the limits leave it.
    device: DeviceInfo,
    builds: RefCell<Vec<Build>>,
}

fn refused(reason: impl ToString) -> Fault {
    Fault::kernel(Verdict::CompileError, reason.to_string())
}

impl Program {
    pub(crate) fn new(rig: &Rig, source: &str, signature: &Signature, limits: Limits) -> Outcome<Self> {
        let plan = Plan::parse(source, signature).map_err(refused)?;
        Ok(Self {
            rig: rig.clone(),
            source: source.into(),
            plan,
            limits,
            device: limits.narrow(rig.device.info()),
            builds: RefCell::default(),
        })
    }

    pub(crate) fn resolve(&self, instance: &Instance) -> Outcome<Resolved> {
        self.plan.resolve(&instance.scalars, &self.device).map_err(refused)
    }

    /// Compiles, at once, whatever these need and is not yet loaded.
    pub(crate) fn build<'a>(&self, needs: impl IntoIterator<Item = &'a Resolved>) -> Outcome<()> {
        let mut builds = self.builds.borrow_mut();
        let (mut configurations, mut units): (Vec<&Configuration>, Vec<Unit>) = (Vec::new(), Vec::new());
        for resolved in
            needs.into_iter().filter(|resolved| !builds.iter().any(|build| build.serves(resolved)))
        {
            let at = configurations
                .iter()
                .position(|known| **known == resolved.configuration)
                .unwrap_or_else(|| {
                    configurations.push(&resolved.configuration);
                    units.push(self.plan.unit(resolved, self.limits));
                    units.len() - 1
                });
            for launch in &resolved.launches {
                if !units[at].kernels.contains(&launch.kernel) {
                    units[at].kernels.push(launch.kernel.clone());
                }
            }
        }
        if units.is_empty() {
            return Ok(());
        }
        let images = self.rig.host.compile(&units)?;
        for ((configuration, unit), image) in configurations.into_iter().zip(units).zip(images) {
            let module = self.rig.load(&image)?;
            builds.push(Build {
                configuration: configuration.clone(),
                unit,
                kernels: image.kernels,
                module,
                log: image.log,
            });
        }
        Ok(())
    }

    pub(super) fn units(&self) -> Vec<Unit> {
        self.builds.borrow().iter().map(|build| build.unit.clone()).collect()
    }

    /// The compiler's warnings.
    pub(super) fn log(&self) -> String {
        self.builds.borrow().first().map(|build| build.log.clone()).unwrap_or_default()
    }

    /// The kernels that `resolved` launches.
    pub(super) fn kernels(&self, resolved: &Resolved) -> Vec<Kernel> {
        let launched = |kernel: &&Kernel| resolved.launches.iter().any(|launch| launch.kernel == kernel.name);
        let builds = self.builds.borrow();
        builds
            .iter()
            .find(|build| build.serves(resolved))
            .map_or(Vec::new(), |build| build.kernels.iter().filter(launched).cloned().collect())
    }

    /// `buffers` holds the tensors and then the scratch. The call has no resets yet.
    fn call(&self, instance: &Instance, resolved: &Resolved, buffers: &[Buffer]) -> Outcome<Call> {
        self.build([resolved])?;
        let builds = self.builds.borrow();
        let build = builds.iter().find(|build| build.serves(resolved)).context("the kernel was not built")?;
        let binder = Binder { instance, resolved, buffers };
        let launch = |launch: &ResolvedLaunch| {
            let kernel = build
                .unit
                .kernels
                .iter()
                .position(|name| *name == launch.kernel)
                .context("the kernel was not built")?;
            let compiled = &build.kernels[kernel];
            let within = compiled
                .resources
                .map_or(Ok(()), |used| self.limits.check(&launch.kernel, used, launch.geometry));
            let arguments = within.and_then(|()| binder.arguments(launch, &compiled.parameters));
            let arguments =
                arguments.map_err(|cause| refused(format!("plan line {}: {cause}", launch.line)))?;
            Ok(Launch { kernel, geometry: launch.geometry, arguments })
        };
        let scratch = resolved.scratch.iter().zip(&buffers[instance.tensors.len()..]);
        Ok(Call {
            module: build.module,
            library: None,
            resets: Vec::new(),
            zeroed: scratch.filter(|(scratch, _)| scratch.zeroed).map(|(_, buffer)| *buffer).collect(),
            launches: resolved.launches.iter().map(launch).collect::<Outcome<_>>()?,
        })
    }
}

impl Contender for Program {
    fn tuned(&self, instance: &Instance) -> Tuned {
        self.resolve(instance).map(|resolved| resolved.configuration.tuned).unwrap_or_default()
    }

    fn scratch(&self, instance: &Instance) -> Outcome<Vec<ResolvedScratch>> {
        Ok(self.resolve(instance)?.scratch)
    }

    fn bind(&self, instance: &Instance, buffers: &[Buffer]) -> Outcome<Call> {
        self.call(instance, &self.resolve(instance)?, buffers)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.builds.get_mut().iter().for_each(|build| self.rig.device.unload(build.module));
    }
}

struct Binder<'a> {
    instance: &'a Instance,
    resolved: &'a Resolved,
    buffers: &'a [Buffer],
}

impl Binder<'_> {
    fn arguments(&self, launch: &ResolvedLaunch, parameters: &[Parameter]) -> anyhow::Result<Vec<Argument>> {
        let (kernel, given, taken) = (&launch.kernel, launch.arguments.len(), parameters.len());
        anyhow::ensure!(
            given == taken,
            "`{kernel}` takes {taken} arguments, but the launch line gives {given}"
        );
        let convert = |(position, (value, parameter))| {
            self.argument(value, parameter)
                .map_err(|cause| anyhow::anyhow!("argument {position} of `{kernel}`: {cause}"))
        };
        (1..).zip(launch.arguments.iter().zip(parameters)).map(convert).collect()
    }

    fn argument(&self, value: &Value, parameter: &Parameter) -> anyhow::Result<Argument> {
        let given = match (value, parameter) {
            (Value::Buffer(name), Parameter::Pointer { .. }) => {
                let (buffer, writable) = self.buffer(name)?;
                return Ok(Argument::Pointer { name: name.clone(), buffer, writable });
            }
            (Value::Scalar(number), Parameter::Scalar(dtype)) => {
                return Ok(Argument::Value(number.convert(*dtype)?.to_bytes(*dtype)));
            }
            (Value::TensorMap(name), Parameter::TensorMap) => {
                let map = self.resolved.tensor_maps.iter().find(|map| map.name == *name);
                return map
                    .map_or(Ok(Argument::Value(vec![0; TENSOR_MAP_BYTES])), |map| self.tensor_map(map));
            }
            (Value::Buffer(name), _) => format!("the tensor `{name}`"),
            (Value::TensorMap(name), _) => format!("the tensor map `{name}`"),
            (Value::Scalar(number), _) => format!("the number {number}"),
        };
        let wanted = match parameter {
            Parameter::Pointer { .. } => "a pointer".into(),
            Parameter::Scalar(dtype) => format!("of type {dtype}"),
            Parameter::TensorMap => "a CUtensorMap".into(),
            Parameter::Other => {
                "of a type that a plan cannot pass; use pointers, scalars and CUtensorMap".into()
            }
        };
        anyhow::bail!("it is {given}, but the parameter is {wanted}")
    }

    fn buffer(&self, name: &str) -> anyhow::Result<(Buffer, bool)> {
        let tensors = self.instance.tensors.iter().map(|tensor| (&tensor.name, tensor.output));
        let all = tensors.chain(self.resolved.scratch.iter().map(|scratch| (&scratch.name, true)));
        let found = all.zip(self.buffers).find(|((known, _), _)| *known == name);
        found
            .map(|((_, writable), buffer)| (*buffer, writable))
            .with_context(|| format!("no buffer is named `{name}`"))
    }

    fn tensor_map(&self, ResolvedMap { name, tensor, layout }: &ResolvedMap) -> anyhow::Result<Argument> {
        let (buffer, _) = self.buffer(tensor)?;
        let size = layout.dtype.size() as u64;
        let steps = layout.dims.iter().zip(std::iter::once(&size).chain(&layout.stride_bytes));
        let reach = steps.map(|(extent, stride)| u128::from(extent - 1) * u128::from(*stride)).sum::<u128>()
            + u128::from(size);
        anyhow::ensure!(
            reach <= buffer.bytes as u128,
            "the tensor map `{name}` spans {reach} bytes, but `{tensor}` has {}\nhelp: list `dims` innermost first, and `strides` in bytes",
            buffer.bytes
        );
        Ok(Argument::TensorMap { name: name.clone(), buffer, layout: layout.clone() })
    }
}
