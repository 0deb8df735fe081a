//! The one runtime, with the signals that stop it and the log of where its time goes.

use anyhow::{Context, Result};
use kopt_harness::support::cancel::CancellationToken;
use tokio::runtime::{Builder, Handle};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use super::Exit;

/// A main thread's, which the limits on nesting assume.
const STACK_BYTES: usize = 8 << 20;

/// Each span is logged when it closes, with its time.
pub(super) fn start_logging() {
    let filter =
        ["KOPT_LOG", "RUST_LOG"].iter().find_map(|name| std::env::var(name).ok()?.parse::<Targets>().ok());
    if let Some(filter) = filter {
        // Its own report of a closed stderr would be a panic.
        let lines =
            tracing_subscriber::fmt::layer().log_internal_errors(false).with_span_events(FmtSpan::CLOSE);
        tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(filter).init();
    }
}

/// The command has a thread to itself, so that signals and replies are served while it writes files or waits for Python.
pub(super) fn run(
    cancel: CancellationToken,
    command: impl AsyncFnOnce() -> Exit + Send + 'static,
) -> Result<Exit> {
    let runtime = Builder::new_current_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let exit = runtime.block_on(async {
        tokio::spawn(cancel_on_signal(cancel));
        // The handlers are in place before the command does anything.
        tokio::task::yield_now().await;
        tokio::task::spawn_blocking(|| Handle::current().block_on(command())).await
    });
    // Neither a read of stdin nor a name lookup can be cancelled.
    runtime.shutdown_background();
    exit.context("the command did not finish")
}

/// The first Ctrl-C or SIGTERM asks for a clean stop. A second ends the process, which the journal survives.
async fn cancel_on_signal(cancel: CancellationToken) -> std::io::Result<()> {
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no code. A file past the size limit is then an error like a full disk.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_break()?;
    loop {
        tokio::select! {
            result = tokio::signal::ctrl_c() => result?,
            _ = terminate.recv() => {}
        }
        if cancel.is_cancelled() {
            std::process::exit(Exit::Interrupted as i32);
        }
        cancel.cancel();
    }
}
