//! `kopt export`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kopt_harness::device::ComputeCapability;
use serde_json::json;

use super::{Context, Exit, Failure, bad_input, require_unused};
use crate::export::{Export, Target};
use crate::run::Run;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The run's directory
    run: PathBuf,
    /// What to make of its best kernel
    #[arg(long, value_enum, value_name = "TARGET")]
    to: Target,
    /// A new or empty folder [default: RUN/export/TARGET, which is replaced]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The name of the function and its files [default: the signature's]
    #[arg(long)]
    name: Option<String>,
    /// Compile for another card's architecture, such as 89 [default: the run's]
    #[arg(long, value_name = "SM", value_parser = clap::value_parser!(u32).range(50..1000))]
    arch: Option<u32>,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let (export, folder) = prepare(args, context).map_err(bad_input)?;
    if args.out.is_none() {
        let _ = std::fs::remove_dir_all(&folder);
    }
    export.write(&folder)?;
    export.warnings.iter().for_each(|warning| context.console.warn(warning));
    if args.json {
        let files: Vec<_> = export.files.iter().map(|(name, _)| name).collect();
        context.console.json(
            &json!({"folder": folder.display().to_string(), "files": files, "warnings": export.warnings}),
        );
    } else {
        context
            .console
            .result(&format!("Exported to {}; its README.md says how to use and test it", folder.display()));
    }
    Ok(Exit::Done)
}

fn prepare(args: &Args, context: &Context) -> Result<(Export, PathBuf)> {
    let run = Run::open(&args.run, context.env.secrets())?;
    let name = args.name.as_ref().unwrap_or(&run.frozen()?.problem.signature.name);
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "`{name}` cannot name a function\nhelp: give --name a letter, and then letters, digits and underscores"
    );
    args.out.as_deref().map_or(Ok(()), require_unused)?;
    let capability = args.arch.map(|arch| ComputeCapability { major: arch / 10, minor: arch % 10 });
    let default = || args.run.join("export").join(format!("{:?}", args.to).to_lowercase());
    Ok((Export::of(&run, args.to, name, capability)?, args.out.clone().unwrap_or_else(default)))
}
