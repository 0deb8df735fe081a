//! Compiles a [`Unit`] to a cubin with NVRTC.

mod headers;
mod log;
mod prelude;
mod ptx;
mod state;
mod symbol;

use anyhow::{Context, Result, anyhow};

use super::api::{Api, Built};
use super::screen;
use super::structs::decode_parameters;
use super::toolkit::Toolkit;
use crate::lang::Unit;
use crate::lang::image::{Image, Kernel};
use crate::spec::{ComputeCapability, Fault, Outcome, Resources, Verdict};
pub use prelude::implied_headers;
pub(crate) use state::global_symbols;

/// A loaded NVRTC. Threads may share it.
pub struct Nvrtc {
    api: Api,
    toolkit: Toolkit,
    /// Everything but the architecture.
    options: Vec<String>,
}

impl Nvrtc {
    /// Call this before confining the process, or also allow [`crate::support::confine::system_libraries`].
    pub fn open(toolkit: &Toolkit) -> Result<Self> {
        let api = Api::load(&toolkit.library, toolkit.builtins.as_deref())
            .map_err(|error| anyhow!("cannot load {}: {error:#}\n{}", toolkit.describe(), toolkit.fixes()))?;
        let fixed = [
            "--std=c++17",
            "--generate-line-info",
            "--device-as-default-execution-space",
            "--device-int128",
            "--ptxas-options=-v",
        ];
        let mut options = fixed.map(String::from).to_vec();
        options.extend(toolkit.includes.iter().map(|folder| format!("--include-path={}", folder.display())));
        // The disk cache came with this option, and a hit in it has no resource report.
        if api.version() >= (12, 9) {
            options.push("--no-cache".into());
        }
        Ok(Self { api, toolkit: toolkit.clone(), options })
    }

    pub fn compile(&self, unit: &Unit, capability: ComputeCapability) -> Outcome<Image> {
        self.check_architecture(capability)?;
        screen(&unit.source.text)?;
        let expressions = name_expressions(&unit.kernels)?;
        let source = prelude::prepare(&unit.source.text);
        let (raw_log, built) = self.run(&source, &expressions, capability, unit.max_registers)?;
        let log = log::tidy(&raw_log, &unit.kernels, &self.toolkit);
        let Some(Built { cubin, ptx, lowered }) = built else {
            return Err(Fault::kernel(Verdict::CompileError, log));
        };

        let ask =
            |questions: &str| Ok(self.run(&format!("{source}\n\n{questions}"), &[], capability, None)?.0);
        let constants = state::constants(&cubin, &ptx, &unit.source.text, &ask)?;
        let kernels =
            unit.kernels.iter().zip(lowered.as_chunks().0).map(|(name, [symbol, described])| Kernel {
                name: name.clone(),
                symbol: symbol.clone(),
                parameters: decode_parameters(symbol::integer_arguments(described)),
                resources: resources_of(&raw_log, &ptx, symbol),
                convention: None,
            });
        Ok(Image { bytes: cubin, kernels: kernels.collect(), constants, log })
    }

    fn run(
        &self,
        source: &str,
        names: &[String],
        card: ComputeCapability,
        max_registers: Option<u32>,
    ) -> Result<(String, Option<Built>)> {
        let mut options = self.options.clone();
        options.extend(max_registers.map(|most| format!("--maxrregcount={most}")));
        options.push(format!("--gpu-architecture={}", card.architecture()));
        self.api.compile(source, headers::HEADERS, names, &options).map_err(|error| {
            let fixes = self.toolkit.fixes();
            anyhow!("{} failed: {error:#}\n{fixes}", self.toolkit.describe())
        })
    }

    /// The compute capabilities that it compiles for, as numbers such as 90.
    pub fn architectures(&self) -> Vec<u32> {
        self.api.architectures()
    }

    fn check_architecture(&self, capability: ComputeCapability) -> Result<()> {
        let known = self.architectures();
        let fix = match known.iter().all(|&number| number > capability.number()) {
            true => "an older CUDA (12 is the last for cards before sm_75)",
            false => "a newer CUDA",
        };
        known.contains(&capability.number()).then_some(()).with_context(|| {
            format!(
                "{} cannot compile for this card's {}\nhelp: install {fix}, and set KOPT_CUDA_HOME to it",
                self.toolkit.describe(),
                capability.architecture()
            )
        })
    }
}

/// `report` is what `ptxas -v` printed.
pub(crate) fn resources_of(report: &str, ptx: &str, symbol: &str) -> Option<Resources> {
    log::resources(report, symbol).map(|used| Resources { code: ptx::code(ptx, symbol), ..used })
}

/// Two for each kernel: one lowers to its symbol, and the other to its parameter codes.
fn name_expressions(kernels: &[String]) -> Outcome<Vec<String>> {
    let mut expressions = Vec::new();
    for name in kernels {
        // NVRTC pastes each name into a line of source that `screen` never sees.
        if name.trim().is_empty() || name.contains(|c: char| c.is_control() || "#\"\\".contains(c)) {
            return Err(Fault::kernel(Verdict::CompileError, format!("{name:?} is not a kernel's name")));
        }
        expressions.extend([name.clone(), format!("__kopt_describe<__kopt_codes<decltype(&{name})>>")]);
    }
    Ok(expressions)
}
