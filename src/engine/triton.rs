//! Refuses a run that needs Triton where its worker has none, while nothing has been paid for.

use anyhow::Result;
use kopt_harness::lang::torch::is_script;
use kopt_harness::lang::{Language, TRITON};
use kopt_harness::support::cancel;

use super::Context;
use crate::pool::WorkerLease;
use crate::support::BadInput;

const LEAST_FILE: &str = "import triton\n\n\n@triton.jit\ndef nothing():\n    pass\n";

/// `kernels` are those that the run starts from. `has_author` says whether a model or an agent will write more.
pub(super) async fn check<'a>(
    mut kernels: impl Iterator<Item = &'a String>,
    has_author: bool,
    lease: &mut WorkerLease,
    context: &Context,
) -> Result<()> {
    let is_asked = has_author && lease.settings.language.is_some_and(|asked| asked.list().contains(&&TRITON));
    if !is_asked && !kernels.any(|source| Language::of(source) == &TRITON && !is_script(source)) {
        return Ok(());
    }
    context.reporter.step("looking for Triton");
    let reason = match lease.worker().await?.compile(LEAST_FILE).await {
        Ok(None) => return Ok(()),
        Ok(Some(rejection)) => rejection.reason,
        Err(error) => format!("{error:#}"),
    };
    cancel::check(&context.cancel)?;
    Err(BadInput(format!("this run needs Triton, but {reason}")).into())
}
