//! Runs the worker's tools, with no secrets and under a deadline.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::support::child::{Child, Kind, is_secret};
use crate::support::confine::{self, Policy};

/// What the driver, the loader and the platform need. A prefix ends in `_`.
const PASSED_ON: [&str; 13] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "HOME",
    "TMPDIR",
    "CUDA_",
    "NVIDIA_",
    "RAYON_NUM_THREADS",
    "SYSTEMROOT",
    "PROGRAMFILES",
    "LOCALAPPDATA",
    "TEMP",
    "TMP",
];
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
#[cfg(target_os = "linux")]
const MAX_MEMORY_BYTES: u64 = 8 << 30;
/// The variable that tells [`become_confined`] what to run.
const CONFINED: &str = "KOPT_CONFINED";

/// A program of the CUDA toolkit, such as `ncu`, which is often not on the `PATH`.
pub fn cuda_tool(name: &str) -> Option<PathBuf> {
    let homes = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    let mut folders =
        homes.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]).map(|home| home.join("bin"));
    which::which(name).ok().or_else(|| folders.find_map(|folder| which::which(folder.join(name)).ok()))
}

pub(crate) fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find kopt's own executable")
}

/// A command with only the environment that running kernels needs.
pub(crate) fn bare(program: &Path) -> Command {
    let passed = |name: &str| {
        PASSED_ON.iter().any(|known| *known == name || (known.ends_with('_') && name.starts_with(known)))
    };
    let kept = std::env::vars_os().filter(|(name, _)| {
        name.to_str().is_some_and(|name| passed(&name.to_uppercase()) && !is_secret(name))
    });
    let mut command = Command::new(program);
    command.env_clear().envs(kept).env("LC_ALL", "C");
    command
}

pub(crate) fn kopt_as(role: &str) -> Result<Command> {
    let mut command = bare(&this_program()?);
    command.args(["worker", "--role", role]);
    Ok(command)
}

/// Runs another program under a policy. A process can confine only itself, so kopt starts first.
pub(crate) fn confined(policy: Policy, program: &Path, arguments: &[&str]) -> Result<Command> {
    let mut command = kopt_as("confined")?;
    command.env(CONFINED, serde_json::to_string(&(policy, program, arguments))?);
    Ok(command)
}

/// The other end of [`confined`]. It returns only an error.
pub(crate) fn become_confined() -> Result<()> {
    let (policy, program, arguments): (Policy, PathBuf, Vec<String>) =
        serde_json::from_str(&std::env::var(CONFINED)?)?;
    let mut command = Command::new(&program);
    command.args(arguments).env_remove(CONFINED);
    limit_resources(None);
    confine::this_process(&policy);
    #[cfg(unix)]
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(not(unix))]
    let error = std::io::Error::from(std::io::ErrorKind::Unsupported);
    Err(error).with_context(|| format!("cannot start {}", program.display()))
}

/// Of this process, and of the children that it starts.
#[cfg(target_os = "linux")]
pub(crate) fn limit_resources(time: Option<Duration>) {
    let time = time.map(|time| (libc::RLIMIT_CPU, 2 * time.as_secs() + 2));
    for (resource, limit) in time.into_iter().chain([(libc::RLIMIT_DATA, MAX_MEMORY_BYTES)]) {
        // SAFETY: the pointer is to a temporary that outlives the call.
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit }) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn limit_resources(_: Option<Duration>) {}

/// With all three streams piped.
pub(crate) fn spawn(mut command: Command) -> Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Child::spawn(&mut command, Kind::Tool)
        .with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// No fault of a process's own ends it this way.
pub(crate) fn is_kill(status: ExitStatus) -> bool {
    #[cfg(unix)]
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    #[cfg(not(unix))]
    let signal = status.code().and(None);
    // SIGHUP, SIGINT, SIGKILL and SIGTERM.
    matches!(signal, Some(1 | 2 | 9 | 15))
}

/// Collects the start of a stream, and reads the rest so that its writer never blocks.
pub(crate) fn collect(stream: Option<impl Read + Send + 'static>, limit: u64) -> JoinHandle<Vec<u8>> {
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut stream) = stream {
            let _ = stream.by_ref().take(limit).read_to_end(&mut bytes);
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
        bytes
    })
}

pub(crate) struct Ended {
    /// `None` if it ran out of time.
    pub(crate) status: Option<ExitStatus>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

pub(crate) fn run(command: Command, input: Vec<u8>, limit: Duration) -> Result<Ended> {
    let mut child = spawn(command)?;
    let stdin = child.stdin.take();
    // A child that stops reading says why in its status.
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
    let (stdout, stderr) =
        (collect(child.stdout.take(), MAX_OUTPUT_BYTES), collect(child.stderr.take(), 4096));
    let status = child.wait_for(limit);
    drop(child);
    let stderr = String::from_utf8_lossy(&stderr.join().unwrap_or_default()).trim().into();
    Ok(Ended { status, stdout: stdout.join().unwrap_or_default(), stderr })
}
