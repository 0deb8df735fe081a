//! The process that ends a program and its descendants when kopt asks, or is gone.
//!
//! It is a fork of kopt that runs no other program, so it costs a start next to nothing. Another thread
//! may have held any lock at the fork, so nothing here may allocate, lock or panic.

use std::io;
use std::mem::zeroed;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use libc::{c_int, pid_t};

use super::{Kind, descendants};

/// For a worker to notice the end of its stdin, and for the rest of a pipeline to finish writing.
const MOMENT: Duration = Duration::from_secs(1);
/// Between SIGTERM and SIGKILL, in which `srun` cancels its job.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);
/// Where the keeper moves its end of the socket to.
const SOCKET: c_int = 0;
/// Descriptors are given out lowest first, and the limit on them can be a billion.
const MOST_DESCRIPTORS: c_int = 16384;

/// Where the text that `/proc` shows of a process lies in its memory. Empty where that is not known.
#[derive(Clone)]
pub(super) struct Shown {
    arguments: Range<usize>,
    environment: Range<usize>,
}

impl Shown {
    pub(super) fn of_this_process() -> Self {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // Fields of proc_pid_stat(5). The third is the first after the name.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok();
        let range = |first| field(first).zip(field(first + 1)).map_or(0..0, |(start, end)| start..end);
        Self { arguments: range(48), environment: range(50) }
    }
}

/// Forks. The child returns, to become the program, and the parent stays as its keeper.
///
/// # Safety
/// Only for a process that has just been forked, with `shown` from its parent.
pub(super) unsafe fn split(socket: c_int, kind: Kind, shown: Shown) -> io::Result<()> {
    extern "C" fn wake(_: c_int) {}

    // SAFETY: these are system calls on locals, in a process with one thread.
    unsafe {
        let (mut all, mut before, mut action) = (zeroed(), zeroed(), zeroed::<libc::sigaction>());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        action.sa_sigaction = wake as extern "C" fn(c_int) as libc::sighandler_t;
        libc::sigaction(libc::SIGCHLD, &action, null_mut());
        // In a group of its own, it is spared by a signal to kopt's group or to the program's.
        let group = if kind == Kind::Prompting { libc::getpgrp() } else { 0 };
        libc::setpgid(0, 0);
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                #[cfg(target_os = "linux")]
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::setpgid(0, group);
                if kind == Kind::Tool {
                    libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                }
                libc::sigprocmask(libc::SIG_SETMASK, &before, null_mut());
                Ok(())
            }
            program => {
                // The program's parent must not show it kopt's keys.
                overwrite(shown.environment, b"");
                rename(shown.arguments);
                libc::dup2(socket, SOCKET);
                close_the_rest();
                Keeper { program, is_running: true, has_group: group == 0 }.keep(kind);
                libc::_exit(0)
            }
        }
    }
}

/// So that killing everything called kopt leaves the keepers to tidy up.
unsafe fn rename(arguments: Range<usize>) {
    let name = c"keeper";
    #[cfg(target_os = "linux")]
    // SAFETY: the name ends in a zero.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
    }
    // SAFETY: the range is the command line's.
    unsafe { overwrite(arguments, name.to_bytes()) };
}

/// Fills one of the ranges of [`Shown`] with `text`, and then with zeros.
unsafe fn overwrite(range: Range<usize>, text: &[u8]) {
    for (address, byte) in range.zip(text.iter().chain(std::iter::repeat(&0))) {
        // SAFETY: it is this process's own copy, which it never reads again.
        unsafe { std::ptr::with_exposed_provenance_mut::<u8>(address).write_volatile(*byte) };
    }
}

/// A copy of kopt's descriptors would keep its pipes open and its locks held.
unsafe fn close_the_rest() {
    // SAFETY: no code that owns one of them runs again in this process.
    unsafe {
        #[cfg(target_os = "linux")]
        if libc::syscall(libc::SYS_close_range, SOCKET + 1, c_int::MAX, 0) == 0 {
            return;
        }
        for descriptor in SOCKET + 1..MOST_DESCRIPTORS {
            libc::close(descriptor);
        }
    }
}

struct Keeper {
    program: pid_t,
    is_running: bool,
    /// Whether the program leads a process group that still has members.
    has_group: bool,
}

impl Keeper {
    fn keep(mut self, kind: Kind) {
        let is_wanted = self.wait_while_wanted(|keeper, _| keeper.is_running);
        if kind != Kind::Tool {
            if is_wanted {
                self.wait_while(MOMENT, |keeper, _| keeper.has_group);
                self.signal_group(libc::SIGKILL);
                self.wait_while_wanted(|_, has_children| has_children);
            } else if kind != Kind::Command {
                self.wait_while(MOMENT, |keeper, _| keeper.is_running);
            }
            // A stopped process acts on SIGTERM only once it goes on.
            for signal in [libc::SIGTERM, libc::SIGCONT] {
                if !descendants::signal(signal) {
                    self.signal_group(signal);
                    self.signal_program(signal);
                }
            }
            self.wait_while(GRACE, |keeper, has_children| has_children || keeper.has_group);
        }
        self.signal_group(libc::SIGKILL);
        // Each death hands its orphans to the keeper. One of another user's cannot be killed.
        while self.reap() && (descendants::signal(libc::SIGKILL) || self.signal_program(libc::SIGKILL)) {
            std::thread::sleep(POLL);
        }
    }

    /// Collects the dead, reports the program's status, and says whether any child is left.
    fn reap(&mut self) -> bool {
        let mut status: c_int = 0;
        loop {
            // SAFETY: the pointers are to a local, and the length is its own.
            unsafe {
                let id = libc::waitpid(-1, &mut status, libc::WNOHANG);
                if id <= 0 {
                    self.has_group &= self.is_running || libc::killpg(self.program, 0) == 0;
                    return id == 0;
                }
                if id == self.program && std::mem::take(&mut self.is_running) {
                    libc::write(SOCKET, (&raw const status).cast(), size_of::<c_int>());
                }
            }
        }
    }

    /// False if kopt closed its end first. `holds` is also told whether any child is left.
    fn wait_while_wanted(&mut self, holds: impl Fn(&Self, bool) -> bool) -> bool {
        loop {
            let has_children = self.reap();
            if !holds(self, has_children) {
                return true;
            }
            // SAFETY: the pointers are to locals. SIGCHLD is let in only during the wait, so none is missed.
            unsafe {
                let (mut readable, mut blocked) = (zeroed(), zeroed());
                libc::FD_SET(SOCKET, &mut readable);
                libc::sigfillset(&mut blocked);
                libc::sigdelset(&mut blocked, libc::SIGCHLD);
                if libc::pselect(SOCKET + 1, &mut readable, null_mut(), null_mut(), null(), &blocked) > 0 {
                    return false;
                }
            }
        }
    }

    fn wait_while(&mut self, limit: Duration, holds: impl Fn(&Self, bool) -> bool) {
        let (start, mut has_children) = (Instant::now(), self.reap());
        while holds(self, has_children) && start.elapsed() < limit {
            std::thread::sleep(POLL);
            has_children = self.reap();
        }
    }

    fn signal_group(&self, signal: c_int) {
        if self.has_group {
            // SAFETY: a signal touches no memory of ours.
            unsafe { libc::killpg(self.program, signal) };
        }
    }

    fn signal_program(&self, signal: c_int) -> bool {
        // SAFETY: a signal touches no memory of ours.
        self.is_running && unsafe { libc::kill(self.program, signal) } == 0
    }
}
