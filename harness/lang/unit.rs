//! What goes into a compiler.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{CUDA, Image, Kernel, Language, TRITON};
use crate::spec::{Configuration, DeviceInfo, Dispatch, Entry, Limits, Plan, Problem, REGISTERS_PARAMETER};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub language: &'static Language,
    pub text: String,
}

impl Source {
    pub fn cuda(text: impl Into<String>) -> Self {
        Self { language: &CUDA, text: text.into() }
    }
}

/// One configuration of one kernel file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Unit {
    /// The file with its macros defined. `#line` keeps the author's line numbers.
    pub source: Source,
    /// The kernels to launch, as C++ names them: `k`, `ns::k` or `k<float, TILE>`.
    pub kernels: Vec<String>,
    /// A kernel's `__launch_bounds__` overrides this.
    pub max_registers: Option<u32>,
    /// Of a Triton file, one for each of `kernels`.
    pub entries: Vec<Entry>,
}

impl Unit {
    /// A file that has no plan.
    pub fn plain(source: Source, kernels: Vec<String>) -> Self {
        Self { source, kernels, max_registers: None, entries: Vec::new() }
    }

    /// What must be compiled to launch these kernels of a plan.
    pub fn new(plan: &Plan, configuration: &Configuration, kernels: Vec<String>, limits: Limits) -> Self {
        let tuned = configuration.tuned.get(REGISTERS_PARAMETER);
        let cap = tuned.and_then(|cap| u32::try_from(*cap).ok()).filter(|cap| *cap > 0);
        let max_registers = cap.into_iter().chain(limits.max_registers).min();
        let source = Source { language: Language::of(&plan.source), text: plan.source_for(configuration) };
        Self { source, kernels, max_registers, entries: configuration.entries.clone() }
    }

    /// What can be compiled of a file before its signature is known, or its plan. `None` if its macros depend on those.
    pub(crate) fn without_signature(source: &str) -> Option<Self> {
        if Language::of(source) == &TRITON {
            return Some(Self::plain(Source { language: &TRITON, text: source.into() }, Vec::new()));
        }
        let (plan, configuration, kernels) = Plan::outline(source)?;
        Some(Self::new(&plan, &configuration, kernels, Limits::default()))
    }
}

impl Plan {
    /// A [`Plan::dispatch`] whose launches fit cubins, in any language, with the unit and the image of each variant.
    pub fn dispatch_compiled(
        &self,
        problem: &Problem,
        device: &DeviceInfo,
        limits: Limits,
        compile: impl FnOnce(&[Unit]) -> Result<Vec<Image>>,
    ) -> Result<(Dispatch, Vec<Unit>, Vec<Image>)> {
        let (mut units, mut images) = (Vec::new(), Vec::new());
        if Language::of(&self.source) != &TRITON {
            let dispatch = self.dispatch(problem, device, limits)?;
            let variants = dispatch.variants.iter();
            units.extend(
                variants.map(|each| Unit::new(self, &each.configuration, each.kernels.clone(), limits)),
            );
            return compile(&units).map(|images| (dispatch, units, images));
        }
        let dispatch =
            self.clone().aligned_as(problem).dispatch_specialized(problem, device, limits, |all| {
                units.extend(
                    all.iter().map(|each| Unit::new(self, &each.configuration, each.kernels(), limits)),
                );
                images = compile(&units)?;
                Ok(images
                    .iter()
                    .map(|image| Kernel::conventions(&image.kernels).into_iter().cloned().collect())
                    .collect())
            })?;
        Ok((dispatch, units, images))
    }

    /// Its file as a compiler gets it.
    pub(crate) fn source_for(&self, configuration: &Configuration) -> String {
        (Language::of(&self.source).configured)(self, configuration)
    }

    /// Its file as a user gets it, with this configuration as the default.
    pub fn standalone(&self, configuration: &Configuration) -> String {
        (Language::of(&self.source).standalone)(self, configuration)
    }
}
