//! A shell command with asynchronous pipes.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use kopt_harness::support::child::{Child, Kind};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

const POLL: Duration = Duration::from_millis(5);

/// Dropping it ends the command and the processes that it started.
pub(super) struct Shell {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    child: Child,
}

impl Shell {
    pub(super) fn spawn(command_line: &str) -> io::Result<Self> {
        let mut command = shell(command_line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = Child::spawn(&mut command, Kind::Command)?;
        Ok(Self {
            stdin: child.stdin.take().map(ChildStdin::from_std).transpose()?,
            stdout: child.stdout.take().map(ChildStdout::from_std).transpose()?,
            stderr: child.stderr.take().map(ChildStderr::from_std).transpose()?,
            child,
        })
    }

    pub(super) async fn wait(&mut self) -> ExitStatus {
        loop {
            match self.child.status() {
                Some(status) => return status,
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

#[cfg(unix)]
fn shell(command_line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", command_line]);
    command
}

#[cfg(windows)]
fn shell(command_line: &str) -> Command {
    let mut command = Command::new("cmd");
    // With /S, cmd strips the outer quotes and leaves the user's own alone.
    std::os::windows::process::CommandExt::raw_arg(&mut command, format!("/S /C \"{command_line}\""));
    command
}
