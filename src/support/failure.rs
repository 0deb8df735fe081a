//! Errors that decide an exit code.

use std::fmt;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

use kopt_harness::support::cancel::Cancelled;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    /// kopt's, the machine's, the model's or the kernel's.
    Failed,
    BadInput,
    Interrupted,
}

/// An error with its cause. `?` makes one that is `Failed`, unless the error's type says otherwise.
pub(crate) struct Failure {
    pub cause: Cause,
    pub error: anyhow::Error,
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(if error.is::<BadInput>() { Cause::BadInput } else { Cause::Failed }, error)
    }
}

impl Failure {
    /// An interruption and a full disk are what they are, wherever they strike.
    fn new(cause: Cause, error: anyhow::Error) -> Self {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
        if causes.any(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)) {
            let help = "help: free some space there; a run directory may also be moved to another disk";
            return Self { cause: Cause::Failed, error: anyhow::anyhow!("{error:#}\n{help}") };
        }
        Self { cause: if error.is::<Cancelled>() { Cause::Interrupted } else { cause }, error }
    }
}

/// For `map_err`, where the user can put the error right by changing what they gave.
pub(crate) fn bad_input(error: anyhow::Error) -> Failure {
    Failure::new(Cause::BadInput, error)
}

/// The user's workload is at fault, not kopt or a candidate.
#[derive(Debug)]
pub(crate) struct BadInput(pub String);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}
