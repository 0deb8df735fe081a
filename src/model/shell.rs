//! A shell command whose descendants end with it.

use std::io;
use std::process::Stdio;

use tokio::process::{Child, Command};

/// Has piped stdio. Dropping it kills the command and the processes that it started.
pub(super) struct Shell {
    pub child: Child,
    /// Leads the process group, and kills it when kopt's end of a pipe closes. A parent-death
    /// signal would reach the shell but not the programs that the shell runs.
    #[cfg(unix)]
    watchdog: std::process::Child,
}

fn spawn_piped(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()
}

#[cfg(unix)]
impl Shell {
    pub(super) fn spawn(command_line: &str) -> io::Result<Self> {
        use std::os::unix::process::CommandExt;

        let mut watchdog = std::process::Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM TTIN TTOU; read line; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = watchdog.id().cast_signed();
        match spawn_piped(Command::new("/bin/sh").args(["-c", command_line]).process_group(group)) {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => {
                let _ = watchdog.wait();
                Err(error)
            }
        }
    }
}

#[cfg(unix)]
impl Drop for Shell {
    fn drop(&mut self) {
        // SAFETY: killpg takes no pointers. The watchdog is not yet reaped, so its id still names
        // this group and no other.
        unsafe { libc::killpg(self.watchdog.id().cast_signed(), libc::SIGKILL) };
        let _ = self.watchdog.wait();
    }
}

#[cfg(windows)]
impl Shell {
    pub(super) fn spawn(command_line: &str) -> io::Result<Self> {
        // With /S, cmd strips the outer quotes and leaves the user's own alone.
        let child = spawn_piped(Command::new("cmd").raw_arg(format!("/S /C \"{command_line}\"")))?;
        Ok(Self { child })
    }
}

#[cfg(windows)]
impl Drop for Shell {
    fn drop(&mut self) {
        if let Some(id) = self.child.id() {
            let _ =
                std::process::Command::new("taskkill").args(["/T", "/F", "/PID", &id.to_string()]).output();
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn the_group_dies_when_the_pipe_closes_as_it_does_when_kopt_is_killed() {
        let mut shell = Shell::spawn("sleep 60 & echo; sleep 60").unwrap();
        let mut stdout = shell.child.stdout.take().unwrap();
        stdout.read_u8().await.unwrap();
        drop(shell.watchdog.stdin.take());
        let end = tokio::time::timeout(Duration::from_secs(10), stdout.read(&mut [0])).await;
        assert_eq!(end.unwrap().unwrap(), 0);
    }
}
