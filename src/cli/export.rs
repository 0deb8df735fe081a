//! `kopt export`

use std::path::PathBuf;

use anyhow::Result;
use kopt_harness::spec::ComputeCapability;
use serde_json::json;

use super::{Context, Exit};
use crate::engine::{Reporter, own_python};
use crate::export::{Export, Request, Target, function_name};
use crate::journal::Run;
use crate::support::{Failure, bad_input, require_unused};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The run's directory
    run: PathBuf,
    /// What to make of its best kernel
    #[arg(long, value_enum, value_name = "TARGET")]
    to: Target,
    /// A new or empty folder [default: RUN/export/TARGET]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The name of the function and its files [default: the signature's]
    #[arg(long)]
    name: Option<String>,
    /// Compile for another card's architecture, such as 89 [default: the run's]
    #[arg(long, value_name = "SM", value_parser = clap::value_parser!(u32).range(50..1000))]
    arch: Option<u32>,
    /// Plan for a card with this many SMs [default: the run's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..10_000))]
    sm_count: Option<u32>,
    /// The interpreter that has Triton, to compile a Triton kernel [default: the one that you gave the run]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<String>,
    /// Never download NVRTC
    #[arg(long)]
    offline: bool,
    /// Print one JSON object and nothing else
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, context: &Context) -> Result<Exit, Failure> {
    let (mut export, folder) = prepare(args, context).map_err(bad_input)?;
    let notices = export.write(&folder)?;
    export.warnings.extend(notices);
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
    let name = function_name(&run, args.name.as_deref())?;
    let folder = match &args.out {
        Some(out) => require_unused(out).map(|()| out.clone())?,
        None => args.to.folder_in(&args.run)?,
    };
    let request = Request {
        target: args.to,
        name,
        capability: args.arch.map(ComputeCapability::from_number),
        sm_count: args.sm_count,
        offline: args.offline,
        python: args.python.as_deref().or_else(|| own_python(&run, &context.env)),
        notice: &|text| context.console.note(text),
    };
    let export = Export::of(&run, &request)?;
    export.check_links(&folder)?;
    Ok((export, folder))
}
