//! Any program as the model: the prompt goes to its stdin, and the reply comes from its stdout.

use std::io;
use std::process::{self, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures_util::future::BoxFuture;
use kopt_harness::support::child::{Child, Kind};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use super::notice::is_notice;
use super::{Answer, Context, Prompt, Provider, REPLY_LIMIT_BYTES, Reply, too_long};
use crate::support;
use crate::support::plain::printable;

const TAIL_BYTES: usize = 2000;
/// How long to keep reading after the command exits. A process that it left in the background
/// can hold the pipes open for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Command {
    command_line: String,
    timeout: Duration,
}

#[derive(Default)]
struct Output {
    stdout: Vec<u8>,
    stderr_tail: Vec<u8>,
}

impl Command {
    pub(crate) fn new(command_line: String, timeout: Duration) -> Self {
        Self { command_line, timeout }
    }

    async fn run(&self, prompt: &str, progress: &(dyn Fn(usize) + Sync)) -> Result<Reply> {
        let broken = |error| anyhow!("cannot run the model command: {error}\nhelp: check --model-command");
        let mut shell = Shell::spawn(&self.command_line).map_err(broken)?;
        let mut output = Output::default();
        let exchange = exchange(&mut shell, prompt, &mut output, progress);
        let Ok(status) = tokio::time::timeout(self.timeout, exchange).await else {
            bail!(
                "the model command did not finish within {} s{}\n\
                 help: check that it answers without asking questions, or raise the time limit",
                self.timeout.as_secs_f64(),
                output.message()
            );
        };
        if let Some(status) = status.map_err(broken)?.filter(|status| !status.success()) {
            bail!(
                "the model command failed ({status}){}\n\
                 help: --model-command must read the prompt on stdin, print the reply and exit with 0",
                output.message()
            );
        }
        let reply = output.reply();
        let what = match reply.text.trim() {
            "" => "printed no reply",
            text if is_notice(text) => "printed a notice in place of a reply",
            _ => return Ok(reply),
        };
        bail!(
            "the model command {what}{}\n\
             help: check that it is logged in and has usage left, and that it prints its reply on stdout",
            output.message()
        )
    }
}

impl Provider for Command {
    fn ask<'a>(&'a self, prompt: &'a Prompt, context: &'a Context) -> BoxFuture<'a, Result<Answer>> {
        Box::pin(async { self.run(&prompt.text(), context.progress).await.map(Answer::Reply) })
    }
}

impl Output {
    fn reply(&self) -> Reply {
        let (text, defect) = support::decode(&self.stdout);
        let defect = defect.map(|cause| format!("the reply is not UTF-8 text: {cause}"));
        let defect = if self.stdout.len() > REPLY_LIMIT_BYTES { Some(too_long()) } else { defect };
        Reply { text, defect, ..Reply::default() }.checked()
    }

    /// The end of all that it printed.
    fn message(&self) -> String {
        let tail = |(name, bytes): (&str, &Vec<u8>)| {
            let tail = &bytes[bytes.len().saturating_sub(TAIL_BYTES)..];
            // The cut may have fallen within a key, and what is left of one would not be known for it.
            let was_cut = tail.len() == TAIL_BYTES;
            let partial = tail.iter().take_while(|byte| was_cut && !byte.is_ascii_whitespace()).count();
            let text = printable(&String::from_utf8_lossy(&tail[partial..]));
            let verb = if was_cut { "ends" } else { "says" };
            (!text.trim().is_empty()).then(|| format!("its {name} {verb}: {}", text.trim()))
        };
        let tails = [("stdout", &self.stdout), ("stderr", &self.stderr_tail)].into_iter().filter_map(tail);
        tails.zip(["; ", "\n"]).map(|(tail, joint)| format!("{joint}{tail}")).collect()
    }
}

/// Serves all three pipes at once, so that none can fill up and block. The status is `None` if the
/// reply passed its limit first.
async fn exchange(
    child: &mut Shell,
    prompt: &str,
    output: &mut Output,
    progress: &(dyn Fn(usize) + Sync),
) -> io::Result<Option<ExitStatus>> {
    let (stdin, mut stdout, mut stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let mut feed = std::pin::pin!(async {
        if let Some(mut stdin) = stdin {
            // A command is free to ignore the prompt; its exit status says whether it failed.
            let _ = stdin.write_all(prompt.as_bytes()).await;
            let _ = stdin.flush().await;
        }
    });
    let (mut fed, mut status) = (false, None);
    let mut drained = std::pin::pin!(tokio::time::sleep(DRAIN_TIME));
    while status.is_none() || stdout.is_some() || stderr.is_some() {
        tokio::select! {
            () = &mut feed, if !fed => fed = true,
            read = read_more(&mut stdout, &mut output.stdout), if stdout.is_some() => {
                read?;
                progress(output.stdout.len());
                if output.stdout.len() > REPLY_LIMIT_BYTES {
                    return Ok(None);
                }
            }
            read = read_more(&mut stderr, &mut output.stderr_tail), if stderr.is_some() => {
                read?;
                output.stderr_tail.drain(..output.stderr_tail.len().saturating_sub(TAIL_BYTES));
            }
            exit = child.wait(), if status.is_none() => {
                status = Some(exit);
                drained.set(tokio::time::sleep(DRAIN_TIME));
            }
            () = &mut drained, if status.is_some() => break,
        }
    }
    Ok(status)
}

/// Appends what the pipe has, and closes it at its end.
async fn read_more(pipe: &mut Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.reserve(1 << 16);
    if let Some(open) = pipe
        && open.read_buf(bytes).await? == 0
    {
        *pipe = None;
    }
    Ok(())
}

const POLL: Duration = Duration::from_millis(5);

/// Dropping it ends the command and the processes that it started.
struct Shell {
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    child: Child,
}

impl Shell {
    fn spawn(command_line: &str) -> io::Result<Self> {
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

    async fn wait(&mut self) -> ExitStatus {
        loop {
            match self.child.status() {
                Some(status) => return status,
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

#[cfg(unix)]
fn shell(command_line: &str) -> process::Command {
    let mut command = process::Command::new("/bin/sh");
    command.args(["-c", command_line]);
    command
}

#[cfg(windows)]
fn shell(command_line: &str) -> process::Command {
    let mut command = process::Command::new("cmd");
    // With /S, cmd strips the outer quotes and leaves the user's own alone.
    std::os::windows::process::CommandExt::raw_arg(&mut command, format!("/S /C \"{command_line}\""));
    command
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::model::testing::{PROMPT, ask, give_up, reply};

    fn command(line: &str) -> Command {
        Command::new(line.to_owned(), Duration::from_secs(60))
    }

    #[test]
    fn a_big_prompt_blocks_neither_an_echo_nor_a_command_that_never_reads() {
        let body = "x".repeat(900_000);
        let prompt = Prompt { body: &body, ..PROMPT };
        for (line, text) in [("tee /dev/stderr", prompt.text()), ("sleep 120 & echo hi", "hi\n".into())] {
            assert!(
                ask(&command(line), &prompt).unwrap() == Answer::Reply(Reply { text, ..Reply::default() })
            );
        }
    }

    #[test]
    fn bad_output_is_a_defect() {
        for (line, defect) in [("yes", "limit of 1 MiB"), (r"printf 'a\351'", "not UTF-8")] {
            let reply = reply(&command(line));
            assert!(
                reply.defect.unwrap().contains(defect) && reply.text.len() <= REPLY_LIMIT_BYTES,
                "{line}"
            );
        }
    }

    #[test]
    fn a_failure_shows_the_end_of_stderr() {
        let failing = command("seq 100000 >&2; echo not logged in >&2; exit 3");
        let error = ask(&failing, &PROMPT).unwrap_err().to_string();
        assert!(
            error.contains("status: 3") && error.contains("not logged in") && error.len() < 3000,
            "{error}"
        );
    }

    #[test]
    fn silence_and_notices_are_no_replies() {
        let cases = [
            ("true", "printed no reply\n"),
            ("echo; echo try later >&2", "its stderr says: try later"),
            ("echo Not logged in", "its stdout says: Not logged in"),
            ("echo out; echo err >&2; exit 1", "its stdout says: out\nits stderr says: err"),
        ];
        for (line, shown) in cases {
            let error = ask(&command(line), &PROMPT).unwrap_err().to_string();
            assert!(error.contains(shown), "{error}");
        }
    }

    #[test]
    fn timeout_and_cancellation_kill_grandchildren() {
        let dir = tempfile::tempdir().unwrap();
        let line = format!("(sleep 2; touch '{}/survived') & sleep 60", dir.path().display());
        let error = ask(&Command::new(line.clone(), Duration::from_millis(200)), &PROMPT).unwrap_err();
        assert!(error.to_string().contains("within 0.2 s"), "{error}");
        give_up(&command(&line));
        std::thread::sleep(Duration::from_millis(2500));
        assert!(!dir.path().join("survived").exists());
    }
}
