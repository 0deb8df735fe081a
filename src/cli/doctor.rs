//! `kopt doctor`

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use kopt_harness::device::cuda::{driver_version, gpus};
use kopt_harness::device::emulated::HostCompiler;
use kopt_harness::lang::cuda::{Fit, Nvrtc, Toolkit};
use kopt_harness::lang::torch::default_python;
use kopt_harness::lang::{Source, Unit, triton};
use kopt_harness::spec::{ComputeCapability, Fault};
use kopt_harness::support::confine;
use kopt_harness::support::confine::Confinement;
use kopt_harness::support::process::cuda_tool;
use serde::Serialize;

use super::{Context, Exit};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print one JSON array and nothing else
    #[arg(long)]
    json: bool,
    /// The interpreter to look for Triton in [default: kopt's own, or python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

impl Finding {
    /// An error's own `help:` takes the place of `fix`.
    fn new(name: &'static str, found: Result<String>, fix: &str) -> Self {
        match found.map_err(|error| format!("{error:#}")) {
            Ok(detail) => Self { name, ok: true, detail, fix: None },
            Err(text) => {
                let (detail, fix) = text.split_once("\nhelp:").unwrap_or((&text, fix));
                Self { name, ok: false, detail: detail.into(), fix: Some(fix.trim().into()) }
            }
        }
    }

    fn optional(self, purpose: &str) -> Self {
        Self { fix: self.fix.map(|fix| format!("optional: {purpose}, {fix}")), ..self }
    }
}

/// Exits 0 whatever is missing, since kopt is of use with no GPU and no key.
pub(super) fn run(args: &Args, context: &Context) -> Exit {
    let driver = driver_version()
        .map(|(major, minor)| format!("supports CUDA {major}.{minor}"))
        .context("no NVIDIA driver");
    let tool = |name| cuda_tool(name).map(|path| path.display().to_string()).context("not found");
    let key = |variable| {
        let found = context.env.origin(variable).map(|origin| format!("set, from the {origin}"));
        Finding::new(
            variable,
            found.context("not set"),
            "set it in the environment or in .env, or use another --provider, such as manual",
        )
    };
    let findings = [
        Finding::new("driver", driver, "install NVIDIA's driver, 525 or later; until then, use --device cpu"),
        Finding::new(
            "GPU",
            cards(),
            "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu or --worker-command",
        ),
        Finding::new(
            "NVRTC",
            nvrtc(),
            "set KOPT_CUDA_HOME to a whole CUDA 12 or 13 toolkit, or let kopt install NVRTC on its first GPU run",
        ),
        Finding::new(
            "host compiler",
            HostCompiler::find().map(|compiler| compiler.describe()),
            "install g++ or clang++, for --device cpu",
        ),
        Finding::new(
            "Python",
            which::which(args.python.clone().unwrap_or_else(default_python))
                .map(|path| path.display().to_string())
                .context("not found"),
            "optional: for PyTorch code, install Python with PyTorch, or name one with --python",
        ),
        Finding::new(
            "Triton",
            triton::try_compiler(args.python.as_deref(), first_capability()),
            "reinstall Triton",
        )
        .optional("for Triton kernels"),
        Finding::new(
            "confinement",
            confinement(),
            "use Linux 5.13 or later with Landlock, or pass --allow-unconfined to emulate a model's kernels",
        ),
        Finding::new(
            "ncu",
            tool("ncu"),
            "optional: install Nsight Compute, which comes with the CUDA toolkit",
        ),
        Finding::new(
            "compute-sanitizer",
            tool("compute-sanitizer"),
            "install the CUDA toolkit, or some races and stray accesses will go unnoticed",
        ),
        key("OPENAI_API_KEY"),
        key("ANTHROPIC_API_KEY"),
    ];
    if args.json {
        context.console.json(&findings);
        return Exit::Done;
    }
    for Finding { name, ok, detail, fix } in findings {
        let indent = |text: &str| text.replace('\n', &format!("\n{:27}", ""));
        context.console.result(&format!(
            "{:8}{name:19}{}",
            if ok { "ok" } else { "missing" },
            indent(&detail)
        ));
        fix.into_iter().for_each(|fix| context.console.result(&format!("{:27}fix: {}", "", indent(&fix))));
    }
    Exit::Done
}

fn cards() -> Result<String> {
    let cards = gpus()?;
    ensure!(!cards.is_empty(), "the driver shows no GPU");
    let describe = |card: kopt_harness::spec::DeviceInfo| {
        format!(
            "{}: {}, {}, {} GiB",
            card.device,
            card.name,
            card.architecture,
            card.total_memory_bytes >> 30
        )
    };
    Ok(cards.into_iter().map(describe).collect::<Vec<_>>().join("\n"))
}

fn first_capability() -> ComputeCapability {
    let first = gpus().ok().and_then(|cards| cards.first().map(|card| card.compute_capability));
    first.unwrap_or(ComputeCapability { major: 8, minor: 0 })
}

/// Compiles a kernel that needs the headers, since a library that merely exists may not work.
fn nvrtc() -> Result<String> {
    let capability = first_capability();
    let toolkit = Toolkit::find(Some(Fit { card: capability, driver: driver_version() }))?;
    let unit = Unit {
        max_registers: None,
        entries: Vec::new(),
        source: Source::cuda("#include <cuda_fp16.h>\n__global__ void k(__half* y) { *y = 1.0f; }"),
        kernels: vec!["k".into()],
    };
    match Nvrtc::open(&toolkit)?.compile(&unit, capability) {
        Ok(_) => Ok(toolkit.describe()),
        Err(Fault::Harness(error)) => Err(error),
        Err(_) => Err(anyhow!("{} cannot compile a test kernel", toolkit.describe())),
    }
}

fn confinement() -> Result<String> {
    match confine::available() {
        Confinement::Full => Ok("Landlock and seccomp".into()),
        Confinement::Missing(gap) => bail!(gap),
    }
}
