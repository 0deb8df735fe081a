//! kopt's end of a keeper.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use super::{Kind, keeper};

/// A process that holds a GPU can take seconds to go, which an exit need not wait for.
const END_LIMIT_MS: i32 = 200;

/// The program's status comes in on it. Closing it ends the program and its descendants.
pub(super) struct Link(UnixStream);

impl Link {
    /// Waits briefly for the keeper to finish.
    pub(super) fn end(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
        let mut hang_up = libc::pollfd { fd: self.0.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: the pointer is to one entry, which outlives the call.
        unsafe { libc::poll(&mut hang_up, 1, END_LIMIT_MS) };
    }
}

/// The child that comes back is the keeper, with the program's pipes.
pub(super) fn spawn(command: &mut Command, kind: Kind) -> io::Result<(Child, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let (socket, shown) = (theirs.as_raw_fd(), keeper::Shown::of_this_process());
    // SAFETY: this runs in a child that has just been forked, as `split` requires.
    unsafe { command.pre_exec(move || keeper::split(socket, kind, shown.clone())) };
    Ok((command.spawn()?, Link(ours)))
}

pub(super) struct Process {
    /// Absent once it has been told to end, or left to its daemons.
    keeper: Option<Child>,
    link: Arc<Link>,
    kind: Kind,
    status: Option<ExitStatus>,
}

impl Process {
    pub(super) fn new(keeper: Child, link: Arc<Link>, kind: Kind) -> Self {
        Self { keeper: Some(keeper), link, kind, status: None }
    }

    pub(super) fn status(&mut self) -> Option<ExitStatus> {
        let mut bytes = [0; size_of::<i32>()];
        self.status = self.status.or_else(|| match (&self.link.0).read(&mut bytes) {
            Ok(count) if count == bytes.len() => Some(ExitStatus::from_raw(i32::from_ne_bytes(bytes))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            // The keeper was killed, and the program with it.
            _ => Some(ExitStatus::from_raw(libc::SIGKILL)),
        });
        self.status
    }

    pub(super) fn end(&mut self) {
        let Some(mut keeper) = self.keeper.take() else { return };
        if self.kind == Kind::Tool || self.status().is_none() {
            self.link.end();
            let _ = keeper.wait();
        } else {
            // The keeper stays while it has daemons and the link is open.
            let link = self.link.clone();
            let _ = std::thread::Builder::new().spawn(move || drop((keeper.wait(), link)));
        }
    }
}
