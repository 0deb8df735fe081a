//! `kopt workloads`

use serde_json::json;

use super::{Context, Exit};
use crate::workload::builtins;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print one JSON array and nothing else
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, context: &Context) -> Exit {
    let all = builtins().map(|builtin| (builtin.name(), builtin.description()));
    if args.json {
        context.console.json(
            &all.map(|(name, description)| json!({"name": name, "description": description}))
                .collect::<Vec<_>>(),
        );
    } else {
        context.console.table(
            &["Name", "Operation"],
            all.map(|(name, description)| vec![name.into(), description]).collect(),
        );
    }
    Exit::Done
}
