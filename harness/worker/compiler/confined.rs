//! The confined process that compiles one unit.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::toolchain::Toolchain;
use crate::device::emulated::CompilerKilled;
use crate::lang::cuda::screen;
use crate::lang::{Image, Unit};
use crate::spec::{Fault, Outcome};
use crate::support::confine::{self, Policy};
use crate::support::process::limit_resources;
use crate::support::wire::send;

#[derive(Serialize, Deserialize)]
pub(crate) struct CompileRequest {
    pub(crate) toolchain: Toolchain,
    pub(crate) unit: Unit,
    pub(crate) scratch: PathBuf,
    pub(crate) limit: Duration,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Compiled {
    Done(Outcome<Image>),
    /// The program that this process ran was killed.
    Killed,
}

pub(crate) fn serve() -> Result<()> {
    let request: CompileRequest = serde_json::from_reader(std::io::stdin().lock())?;
    limit_resources(Some(request.limit));
    let answer = match compile_here(&request) {
        Err(Fault::Harness(error)) if error.is::<CompilerKilled>() => Compiled::Killed,
        result => Compiled::Done(result),
    };
    send(&mut std::io::stdout(), &answer)
}

/// Where the process cannot be confined, `screen` alone keeps the user's files out of the log. That is
/// not proof against the host's assembler, but there an emulated kernel could open them itself.
fn compile_here(CompileRequest { toolchain, unit, scratch, .. }: &CompileRequest) -> Outcome<Image> {
    match toolchain {
        Toolchain::Gpu(compilers) => compilers.confine_and_compile(unit),
        Toolchain::Host { compiler, prepared } => {
            screen(&unit.source.text)?;
            let read = [compiler.readable(), vec![prepared.clone(), scratch.clone()]].concat();
            confine::this_process(&Policy { read, write: vec![scratch.clone()], spawn: true });
            compiler.compile(unit, prepared, scratch)
        }
    }
}
