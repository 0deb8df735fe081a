//! Takes away what a process that handles a model's code does not need: files, network and processes.
//!
//! Confinement cannot be undone, and children inherit it. It leaves open descriptors and the
//! environment as they are, so start the process with neither keys nor files that it should not have.

#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod syscalls;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Paths may be files or folders. Those that do not exist are skipped.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// May be read and executed.
    pub read: Vec<PathBuf>,
    /// May be read and changed, but not executed.
    pub write: Vec<PathBuf>,
    /// Whether other programs may be started. Threads always may.
    pub spawn: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Confinement {
    Full,
    /// What this system lacks. Whatever it does have is in force.
    Missing(String),
}

/// Call this while the process has one thread: those that are already running stay free.
#[cfg(target_os = "linux")]
pub fn this_process(policy: &Policy) -> Confinement {
    let files = files::restrict(policy).map_err(|error| format!("files are not confined: {error:#}"));
    let calls =
        syscalls::restrict(policy.spawn).map_err(|error| format!("system calls are not filtered: {error:#}"));
    let reasons: Vec<String> = [files, calls].into_iter().filter_map(Result::err).collect();
    if reasons.is_empty() { Confinement::Full } else { Confinement::Missing(reasons.join("; ")) }
}

#[cfg(not(target_os = "linux"))]
pub fn this_process(_policy: &Policy) -> Confinement {
    Confinement::Missing("confinement needs Linux".into())
}

/// A seccomp filter, for a program that was started under [`Policy::spawn`] to give that up. Empty if there is none.
pub(crate) fn filter_of_spawning() -> Vec<u8> {
    #[cfg(target_os = "linux")]
    return syscalls::against_spawning().unwrap_or_default();
    #[cfg(not(target_os = "linux"))]
    Vec::new()
}

/// What [`this_process`] would achieve here. The caller stays free.
pub fn available() -> Confinement {
    // Both mechanisms bind one thread and its descendants, so a thread can try them and end.
    let trial = std::thread::Builder::new().spawn(|| this_process(&Policy::default()));
    let result = trial.ok().and_then(|thread| thread.join().ok());
    result.unwrap_or_else(|| Confinement::Missing("no thread could be started to try it".into()))
}

/// What the dynamic loader reads to load the C and C++ runtimes.
pub fn system_libraries() -> Vec<PathBuf> {
    let paths = [
        "/etc/ld.so.cache",
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/lib64",
    ];
    paths.into_iter().map(PathBuf::from).filter(|path| path.exists()).collect()
}
