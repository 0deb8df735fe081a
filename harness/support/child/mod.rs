//! Starts other programs so that neither they nor anything that they start outlives kopt.
//!
//! On Unix each gets a keeper: a small process between kopt and the program, which holds one end of a
//! socket. The system closes the other end however kopt dies, and the keeper then ends every descendant.

#[cfg(unix)]
mod descendants;
#[cfg(unix)]
mod keeper;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::ffi::OsStr;
use std::io;
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

/// A server's address can hold a key too.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "BASE_URL"];
const POLL: Duration = Duration::from_millis(2);

static LIVING: Mutex<Vec<Weak<platform::Link>>> = Mutex::new(Vec::new());

/// What a program is, which decides how it is ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// Has nothing to tidy up, so it and its descendants are killed at once.
    Tool,
    /// Gets SIGTERM first. If it ends by itself, daemons that it started last as long as kopt, since
    /// other commands may be using them.
    Command,
    /// A `Command` that first gets a moment to notice the end of its stdin.
    Worker,
    /// A `Worker` in kopt's own process group, where it can ask for a password on the terminal.
    Prompting,
}

/// Dropping it ends the program, and waits for that.
pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    process: platform::Process,
}

impl Child {
    /// `command` must not be started again.
    pub fn spawn(command: &mut Command, kind: Kind) -> io::Result<Self> {
        // Held across the start, so that `end_all` misses no child.
        let mut living = LIVING.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut child, link) = platform::spawn(command, kind)?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let link = Arc::new(link);
        living.retain(|link| link.strong_count() > 0);
        living.push(Arc::downgrade(&link));
        Ok(Self { stdin, stdout, stderr, process: platform::Process::new(child, link, kind) })
    }

    /// `None` while the program runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.process.status()
    }

    /// `None` if it is still running at the deadline.
    pub fn wait_for(&mut self, limit: Duration) -> Option<ExitStatus> {
        let mut waited = Duration::ZERO;
        while self.status().is_none() && waited < limit {
            let start = Instant::now();
            std::thread::sleep(POLL);
            // A far longer sleep means that the whole job was suspended.
            waited += start.elapsed().min(100 * POLL);
        }
        self.status()
    }

    /// Ends the program if it still runs, and says how it ended.
    pub fn end(&mut self) -> Option<ExitStatus> {
        self.stdin = None;
        self.process.end();
        self.status()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        drop(LIVING.lock());
        self.end();
    }
}

/// For a process that is about to exit without unwinding. From here on its other threads block rather
/// than start a child, or take a child's death for a verdict.
pub(crate) fn end_all() {
    let living = LIVING.lock().unwrap_or_else(PoisonError::into_inner);
    living.iter().filter_map(Weak::upgrade).for_each(|link| link.end());
    std::mem::forget(living);
}

/// A command with all of this process's environment but its secrets.
pub fn keyless(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_secret(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

pub(crate) fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
}
