//! Gets replies from the provider, on this thread or on threads of their own.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use anyhow::{Context as _, Result, anyhow};
use kopt_harness::cancel::Cancel;
use kopt_harness::worker::News;

use super::Model;
use crate::input::Secrets;
use crate::model::{Answer, Context, Prompt, Provider, Reply};
use crate::run::{Run, Topic, clean_json, write_atomically};

/// One call, with all that it needs to be made anywhere.
pub(super) struct Errand {
    provider: Arc<dyn Provider>,
    author: String,
    id: String,
    text: String,
    prefix_bytes: usize,
    search: bool,
    /// What the run has used so far, for the progress line.
    spent: String,
    room: tempfile::TempPath,
    spool: PathBuf,
    secrets: Secrets,
}

/// A reply that comes while the run is busy waits here for the journal, so that a kill cannot lose it.
pub(crate) fn spool_of(run: &Run, call: usize) -> PathBuf {
    run.dir.join(format!("arrived-{}.json", run.state().call_id(call)))
}

/// With its author.
pub(super) fn spooled(run: &Run, call: usize) -> Option<(String, Reply)> {
    serde_json::from_slice(&std::fs::read(spool_of(run, call)).ok()?).ok()
}

impl Errand {
    pub(super) fn new(run: &Run, call: usize, model: &Model) -> Result<Self> {
        let (state, asked) = (run.state(), &run.state().calls[call]);
        let spending = state.spending();
        Ok(Self {
            provider: model.provider.clone(),
            author: model.author.clone(),
            id: state.call_id(call),
            text: run.blobs.text(&asked.prompt)?,
            prefix_bytes: asked.prefix_bytes,
            search: asked.topic == Topic::Research,
            spent: if spending.tokens > Some(0) { format!(" ({spending})") } else { String::new() },
            room: run.reserve()?,
            spool: spool_of(run, call),
            secrets: run.secrets.clone(),
        })
    }

    pub(super) fn run(self, cancel: &Cancel, say: &dyn Fn(News)) -> Result<Answer> {
        let Self { id, spent, .. } = &self;
        let (prefix, body) = self.text.split_at_checked(self.prefix_bytes).unwrap_or(("", &self.text));
        let notice = |text: &str| say(News::Notice(text.into()));
        let progress =
            |bytes: usize| say(News::Step(format!("asking for {id}: {bytes} bytes so far{spent}")));
        say(News::Step(format!("asking for {id}{spent}")));
        let answer = self.provider.ask(
            &Prompt { id, prefix, body, search: self.search },
            &Context { cancel, notice: &notice, progress: &progress },
        );
        drop(self.room);
        answer
    }
}

enum Message {
    News(News),
    Done(usize, Result<Answer>),
}

/// The calls that are under way on other threads.
pub(super) struct Flights {
    calls: HashSet<usize>,
    channel: (Sender<Message>, Receiver<Message>),
}

impl Flights {
    pub(super) fn new() -> Self {
        Self { calls: HashSet::new(), channel: channel() }
    }

    pub(super) fn has(&self, call: usize) -> bool {
        self.calls.contains(&call)
    }

    pub(super) fn start(&mut self, call: usize, errand: Errand, cancel: &Cancel) -> Result<()> {
        let (sender, cancel) = (self.channel.0.clone(), cancel.clone());
        let work = move || {
            let (spool, secrets, author) =
                (errand.spool.clone(), errand.secrets.clone(), errand.author.clone());
            let ask = || errand.run(&cancel, &|news| drop(sender.send(Message::News(news))));
            let answer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(ask))
                .unwrap_or_else(|_| Err(anyhow!("a call failed inside kopt")));
            if let Ok(Answer::Reply(reply)) = &answer {
                // If this fails, so will the journal, and that is reported.
                let _ = clean_json(&(author, reply), &|text| secrets.redact(text))
                    .map(|json| write_atomically(&spool, json.to_string().as_bytes()));
            }
            drop(sender.send(Message::Done(call, answer)));
        };
        std::thread::Builder::new().spawn(work).context("cannot start a thread for a call")?;
        self.calls.insert(call);
        Ok(())
    }

    /// The next call to end. With `wait`, it is `None` only if there is none under way.
    pub(super) fn land(&mut self, wait: bool, say: &dyn Fn(News)) -> Option<(usize, Result<Answer>)> {
        while !self.calls.is_empty() {
            match if wait { self.channel.1.recv().ok() } else { self.channel.1.try_recv().ok() }? {
                Message::News(news) => say(news),
                Message::Done(call, answer) => {
                    self.calls.remove(&call);
                    return Some((call, answer));
                }
            }
        }
        None
    }
}
