//! A kernel file, compiled for each configuration that is needed and bound to buffers.

use std::cell::RefCell;

use anyhow::Context;
use indexmap::IndexSet;

use super::binder::Binder;
use super::context::DeviceContext;
use super::launchable::Launchable;
use crate::device::{Buffer, Call, Launch, Module};
use crate::lang::cuda::with_delays;
use crate::lang::{Kernel, Language, TRITON, Unit};
use crate::spec::{
    Configuration, DeviceInfo, Fault, Instance, Limits, Outcome, Plan, Problem, Resolved, ResolvedLaunch,
    ResolvedScratch, Signature, Tuned, Verdict,
};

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
            && resolved.all_launches().all(|launch| self.unit.kernels.contains(&launch.kernel))
    }
}

pub(crate) struct Program {
    context: DeviceContext,
    pub(crate) source: String,
    pub(crate) plan: Plan,
    pub(crate) limits: Limits,
    /// As the limits leave it.
    device: DeviceInfo,
    has_delays: bool,
    builds: RefCell<Vec<Build>>,
}

fn refused(reason: impl ToString) -> Fault {
    Fault::kernel(Verdict::CompileError, reason.to_string())
}

impl Program {
    pub(crate) fn new(
        context: &DeviceContext,
        source: &str,
        signature: &Signature,
        limits: Limits,
    ) -> Outcome<Self> {
        let plan = Plan::parse(source, signature).map_err(refused)?;
        Ok(Self {
            context: context.clone(),
            source: source.into(),
            plan,
            limits,
            device: limits.narrow(context.device.info()),
            has_delays: false,
            builds: RefCell::default(),
        })
    }

    /// A kernel of the workload's signature, which may assume what that says of its tensors.
    pub(crate) fn of(
        context: &DeviceContext,
        source: &str,
        problem: &Problem,
        limits: Limits,
    ) -> Outcome<Self> {
        let mut program = Self::new(context, source, &problem.signature, limits)?;
        program.plan = program.plan.clone().aligned_as(problem);
        Ok(program)
    }

    /// The same file, built so that a card follows a call's [`Schedule`](crate::device::Schedule).
    pub(crate) fn with_delays(&self) -> Option<Self> {
        let can_take_them = Language::of(&self.source) == &TRITON || with_delays(&self.source).is_some();
        can_take_them.then(|| Self {
            context: self.context.clone(),
            source: self.source.clone(),
            plan: self.plan.clone(),
            limits: self.limits,
            device: self.device.clone(),
            has_delays: true,
            builds: RefCell::default(),
        })
    }

    fn unit(&self, configuration: &Configuration, kernels: Vec<String>) -> Unit {
        let mut unit = Unit::new(&self.plan, configuration, kernels, self.limits);
        unit.entries.iter_mut().for_each(|entry| entry.delayed = self.has_delays);
        if self.has_delays
            && unit.source.language.compiles_as_cuda
            && let Some(text) = with_delays(&unit.source.text)
        {
            unit.source.text = text;
        }
        unit
    }

    pub(crate) fn resolve(&self, instance: &Instance) -> Outcome<Resolved> {
        self.plan.resolve(&instance.scalars, &self.device).map_err(refused)
    }

    /// The same as the device launches it, for which a Triton file must first be compiled.
    pub(crate) fn resolve_compiled(&self, instance: &Instance) -> Outcome<Resolved> {
        let resolved = self.resolve(instance)?;
        if resolved.configuration.entries.is_empty() {
            return Ok(resolved);
        }
        self.build([&resolved])?;
        let builds = self.builds.borrow();
        let build =
            builds.iter().find(|build| build.serves(&resolved)).context("the kernel was not built")?;
        let conventions = Kernel::conventions(&build.kernels);
        self.plan.resolve_compiled(&resolved, &conventions, &instance.scalars, &self.device).map_err(refused)
    }

    /// Compiles, at once, whatever these need and is not yet loaded.
    pub(crate) fn build<'a>(&self, needs: impl IntoIterator<Item = &'a Resolved>) -> Outcome<()> {
        let mut builds = self.builds.borrow_mut();
        let mut missing: Vec<(&Configuration, IndexSet<String>)> = Vec::new();
        for resolved in needs.into_iter().filter(|each| !builds.iter().any(|build| build.serves(each))) {
            match missing.iter_mut().find(|(known, _)| **known == resolved.configuration) {
                Some((_, kernels)) => kernels.extend(resolved.kernels()),
                None => missing.push((&resolved.configuration, IndexSet::from_iter(resolved.kernels()))),
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let (configurations, units): (Vec<_>, Vec<_>) = missing
            .into_iter()
            .map(|(each, kernels)| (each, self.unit(each, Vec::from_iter(kernels))))
            .unzip();
        let images = self.context.host.compile(&units)?;
        for ((configuration, unit), image) in configurations.into_iter().zip(units).zip(images) {
            let module = self.context.load(&image)?;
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

    pub(crate) fn units(&self) -> Vec<Unit> {
        self.builds.borrow().iter().map(|build| build.unit.clone()).collect()
    }

    /// The compiler's warnings.
    pub(crate) fn log(&self) -> String {
        self.builds.borrow().first().map(|build| build.log.clone()).unwrap_or_default()
    }

    /// The kernels that `resolved` launches.
    pub(crate) fn kernels(&self, resolved: &Resolved) -> Vec<Kernel> {
        let launched = |kernel: &&Kernel| resolved.launches.iter().any(|launch| launch.kernel == kernel.name);
        let builds = self.builds.borrow();
        builds
            .iter()
            .find(|build| build.serves(resolved))
            .map_or(Vec::new(), |build| build.kernels.iter().filter(launched).cloned().collect())
    }

    /// `buffers` holds the tensors and then the scratch. The call has no resets yet.
    fn call(
        &self,
        instance: &Instance,
        resolved: &Resolved,
        buffers: &[Buffer],
        prepares: bool,
    ) -> Outcome<Call> {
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
        let zeroed = scratch.filter(|(scratch, _)| {
            scratch.zeroed && scratch.bytes > 0 && resolved.is_prepared(&scratch.name) == prepares
        });
        let launches = if prepares { &resolved.prepares } else { &resolved.launches };
        Ok(Call {
            module: build.module,
            zeroed: zeroed.map(|(_, buffer)| *buffer).collect(),
            launches: launches.iter().map(launch).collect::<Outcome<_>>()?,
            ..Call::default()
        })
    }
}

impl Launchable for Program {
    fn tuned(&self, instance: &Instance) -> Tuned {
        self.resolve(instance).map(|resolved| resolved.configuration.tuned).unwrap_or_default()
    }

    fn scratch(&self, instance: &Instance) -> Outcome<Vec<ResolvedScratch>> {
        Ok(self.resolve_compiled(instance)?.scratch)
    }

    fn bind(&self, instance: &Instance, buffers: &[Buffer]) -> Outcome<Call> {
        self.call(instance, &self.resolve_compiled(instance)?, buffers, false)
    }

    fn preparation(&self, instance: &Instance, buffers: &[Buffer]) -> Outcome<Option<(Call, Vec<usize>)>> {
        let resolved = self.resolve_compiled(instance)?;
        if let Some(tensor) =
            instance.tensors.iter().find(|tensor| !tensor.constant && resolved.is_prepared(&tensor.name))
        {
            return Err(refused(format!(
                "`prepare` is given `{}`, which the workload does not declare `constant`\nhelp: make it a `launch`, unless the workload should give that tensor \"constant\": true",
                tensor.name
            )));
        }
        let scratch = (instance.tensors.len()..).zip(&resolved.scratch);
        let prepared = scratch
            .filter(|(_, scratch)| resolved.is_prepared(&scratch.name))
            .map(|(index, _)| index)
            .collect();
        (!resolved.prepares.is_empty())
            .then(|| Ok((self.call(instance, &resolved, buffers, true)?, prepared)))
            .transpose()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.builds.get_mut().iter().for_each(|build| self.context.device.unload(build.module));
    }
}
