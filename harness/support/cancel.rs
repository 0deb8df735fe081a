//! Turns a request to stop into an error.

use std::fmt;

pub use tokio_util::sync::CancellationToken;

/// The error of any wait that was cancelled.
#[derive(Debug)]
pub struct Cancelled;

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Cancelled {}

pub fn check(token: &CancellationToken) -> Result<(), Cancelled> {
    if token.is_cancelled() { Err(Cancelled) } else { Ok(()) }
}

pub async fn unless_cancelled<T>(
    token: &CancellationToken,
    work: impl Future<Output = T>,
) -> Result<T, Cancelled> {
    token.run_until_cancelled(work).await.ok_or(Cancelled)
}
