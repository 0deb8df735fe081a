//! Ways to ask a model, behind one trait: text in, text and usage out.
//!
//! A bad reply is a [`Reply`] with a defect, since it was paid for and the model can try again.
//! `Err` means that there is no reply. Each `ask` is one attempt, so that its caller can count what each costs.

mod command;
mod http;
mod manual;
mod notice;
mod shell;
mod usage;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use kopt_harness::support::cancel::Cancel;
use serde::{Deserialize, Serialize};

pub(crate) use command::Command;
pub(crate) use http::{ANTHROPIC, Api, CHAT, OPENAI, Remote, Request};
pub(crate) use manual::Manual;
pub(crate) use notice::may_hold_source;
pub(crate) use usage::{Terms, Usage};

const REPLY_LIMIT_BYTES: usize = 1 << 20;
const CANCEL_POLL: Duration = Duration::from_millis(50);

pub(crate) trait Provider: Send + Sync {
    /// Blocks until there is an answer. Fails with `Cancelled` soon after cancellation.
    fn ask(&self, prompt: &Prompt, context: &Context) -> Result<Answer>;

    /// `None` for a provider that counts no tokens.
    fn terms(&self, _prompt: &Prompt) -> Option<Terms> {
        None
    }
}

pub(crate) struct Prompt<'a> {
    /// Names the call within its run, such as `003-reference`.
    pub id: &'a str,
    /// The same from call to call, so that a server can cache it.
    pub prefix: &'a str,
    pub body: &'a str,
    /// Whether the model is to search NVIDIA's sites, and cite them.
    pub search: bool,
}

impl Prompt<'_> {
    pub(crate) fn text(&self) -> String {
        [self.prefix, self.body].concat()
    }
}

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub text: String,
    pub usage: Usage,
    /// Why the reply must not be compiled, as a clause such as "the reply is empty".
    pub defect: Option<String>,
    /// The pages that it cites, until they are added to its text.
    #[serde(skip)]
    sources: Vec<String>,
}

impl Reply {
    /// Applies the rules that hold for every provider: not too long, and not empty.
    fn checked(mut self) -> Self {
        if self.text.len() > REPLY_LIMIT_BYTES {
            self.text.truncate(self.text.floor_char_boundary(REPLY_LIMIT_BYTES));
            self.defect = Some(too_long());
        } else if self.text.trim().is_empty() {
            self.defect.get_or_insert_with(|| "the reply is empty".to_owned());
        }
        self
    }
}

/// A request over HTTP that gave no reply.
#[derive(Debug)]
pub(crate) struct NoReply {
    text: String,
    /// False only where it surely was not.
    pub billed: bool,
    pub usage: Usage,
    /// Absent if no further attempt is to be made.
    pub retry_after: Option<Duration>,
    /// The server is up and takes the key, but not this request.
    pub is_rejection: bool,
}

impl std::fmt::Display for NoReply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for NoReply {}

fn too_long() -> String {
    format!("the reply is over the limit of {} MiB", REPLY_LIMIT_BYTES >> 20)
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Answer {
    Reply(Reply),
    /// Someone has yet to answer the prompt in this file.
    Pending(PathBuf),
}

pub(crate) struct Context<'a> {
    pub cancel: &'a Cancel,
    /// How many attempts at this prompt have just failed.
    pub failures: u32,
    /// Takes a line for the user.
    pub notice: &'a dyn Fn(&str),
    /// Takes the bytes of the reply so far.
    pub progress: &'a dyn Fn(usize),
}

/// Runs `work` on this thread, and drops it on cancellation.
fn block_on<T>(cancel: &Cancel, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot set up I/O for the model call")?;
    let result = runtime.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            cancel.check()?;
            if let Ok(result) = tokio::time::timeout(CANCEL_POLL, &mut work).await {
                return result;
            }
        }
    });
    // Dropping the runtime would wait for a name lookup that hangs.
    runtime.shutdown_background();
    result
}

#[cfg(test)]
mod testing {
    use std::time::Instant;

    use kopt_harness::support::cancel::Cancelled;

    use super::*;

    pub(super) const PROMPT: Prompt =
        Prompt { id: "001-test", prefix: "rules\n", body: "task", search: false };

    /// Retries at once, where the provider asks for that.
    pub(super) fn ask(provider: &dyn Provider, prompt: &Prompt) -> Result<Answer> {
        let attempt = |failures| provider.ask(prompt, &Context { failures, ..context(&Cancel::default()) });
        let is_final = |answer: &Result<Answer>| {
            let failure = answer.as_ref().err().and_then(|error| error.downcast_ref::<NoReply>());
            failure.is_none_or(|failure| failure.retry_after.is_none())
        };
        (0..9).map(attempt).find(is_final).unwrap()
    }

    pub(super) fn context(cancel: &Cancel) -> Context<'_> {
        Context { cancel, failures: 0, notice: &|_| {}, progress: &|_| {} }
    }

    pub(super) fn reply(provider: &dyn Provider) -> Reply {
        match ask(provider, &PROMPT).unwrap() {
            Answer::Reply(reply) => reply,
            Answer::Pending(path) => panic!("waiting for {}", path.display()),
        }
    }

    /// For a provider that would wait for 30 seconds or more.
    pub(super) fn assert_cancels(provider: &dyn Provider) {
        let (cancel, start) = (Cancel::default(), Instant::now());
        let later = cancel.clone();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(200));
            later.request();
        });
        let error = provider.ask(&PROMPT, &context(&cancel));
        assert!(error.unwrap_err().is::<Cancelled>());
        assert!(start.elapsed() < Duration::from_secs(10));
    }
}
