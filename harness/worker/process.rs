//! Child processes that get no secrets, and outlive neither their deadline nor their parent.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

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
const SECRET_WORDS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"];
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const POLL: Duration = Duration::from_millis(2);

/// The process groups of living children.
static GROUPS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

/// A command with all of this process's environment but its secrets.
pub(crate) fn keyless(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_secret(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
}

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

pub(super) fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find kopt's own executable")
}

/// A command with only the environment that running kernels needs.
pub(super) fn bare(program: &Path) -> Command {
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

pub(super) fn kopt_as(role: &str) -> Result<Command> {
    let mut command = bare(&this_program()?);
    command.args(["worker", "--role", role]);
    Ok(command)
}

/// A child with all three streams piped. Dropping it kills it and whatever it started.
pub(crate) struct Owned(pub(crate) Child);

impl Owned {
    /// On Linux the child also dies with the calling thread, however that ends.
    pub(crate) fn spawn(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            });
        }
        // Held across the start, so that `kill_children` misses no child.
        let mut groups = GROUPS.lock().unwrap_or_else(PoisonError::into_inner);
        let child =
            command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        groups.push(child.id());
        Ok(Self(child))
    }

    /// `None` if it is still running at the deadline.
    pub(crate) fn wait_for(&mut self, limit: Duration) -> Option<ExitStatus> {
        let mut waited = Duration::ZERO;
        loop {
            let start = Instant::now();
            match self.0.try_wait() {
                Ok(None) if waited < limit => std::thread::sleep(POLL),
                result => return result.ok().flatten(),
            }
            // A far longer sleep means that the whole job was suspended.
            waited += start.elapsed().min(100 * POLL);
        }
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        GROUPS.lock().unwrap_or_else(PoisonError::into_inner).retain(|group| *group != self.0.id());
        kill_group(self.0.id());
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[cfg(unix)]
fn kill_group(group: u32) {
    // SAFETY: a signal touches no memory of ours.
    unsafe { libc::killpg(group as i32, libc::SIGKILL) };
}

#[cfg(not(unix))]
fn kill_group(group: u32) {
    let _ = Command::new("taskkill").args(["/F", "/T", "/PID", &group.to_string()]).output();
}

/// For a process that is about to exit without unwinding. From here on its other threads block rather
/// than start a child, or take a child's death for a verdict.
pub(super) fn kill_children() {
    let mut groups = GROUPS.lock().unwrap_or_else(PoisonError::into_inner);
    groups.drain(..).for_each(kill_group);
    std::mem::forget(groups);
}

/// For an [`Owned`] child that starts programs itself: they too die when its parent does.
pub(super) fn take_group_along() {
    #[cfg(target_os = "linux")]
    {
        extern "C" fn end_group(_: libc::c_int) {
            kill_group(std::process::id());
        }
        // SAFETY: the handler makes two system calls, which are both safe in a signal handler.
        unsafe {
            libc::signal(libc::SIGHUP, end_group as extern "C" fn(libc::c_int) as libc::sighandler_t);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGHUP);
        }
    }
}

/// No fault of a process's own ends it this way.
pub(super) fn is_kill(status: ExitStatus) -> bool {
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

pub(super) struct Ended {
    /// `None` if it ran out of time.
    pub(super) status: Option<ExitStatus>,
    pub(super) stdout: Vec<u8>,
    pub(super) stderr: String,
}

pub(super) fn run(command: Command, input: Vec<u8>, limit: Duration) -> Result<Ended> {
    let mut child = Owned::spawn(command)?;
    let stdin = child.0.stdin.take();
    // A child that stops reading says why in its status.
    std::thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
    let (stdout, stderr) =
        (collect(child.0.stdout.take(), MAX_OUTPUT_BYTES), collect(child.0.stderr.take(), 4096));
    let status = child.wait_for(limit);
    drop(child);
    let stderr = String::from_utf8_lossy(&stderr.join().unwrap_or_default()).trim().into();
    Ok(Ended { status, stdout: stdout.join().unwrap_or_default(), stderr })
}
