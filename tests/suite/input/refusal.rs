//! What every refusal owes the user, checked row by row so that one run shows every miss.

use std::time::{Duration, Instant};

use crate::common::server::Server;
use crate::common::{Ran, Sandbox};

pub(crate) const RUN: &str = "--workload w --device cpu";
pub(crate) const CONFIG: &str = "w/config.json";
pub(crate) const CASES: &str = "w/input_cases.json";
pub(crate) const KERNEL: &str = "w/initial.cu";

/// A refusal takes milliseconds. This leaves room for a busy machine, but not for a hang.
const AT_ONCE: Duration = Duration::from_secs(20);
const FIXES: [&str; 6] =
    ["\nhelp: ", "did you mean", "expected one of", "must be", "try '--help'", "choose another"];

pub(crate) struct Refusals {
    server: Server,
    misses: Vec<String>,
}

impl Refusals {
    pub(crate) fn check(rows: impl FnOnce(&mut Self)) {
        let mut refusals = Self { server: Server::replying(Vec::new()), misses: Vec::new() };
        rows(&mut refusals);
        assert!(refusals.misses.is_empty(), "{}", refusals.misses.join("\n\n"));
    }

    /// A model is within reach, so a mistake that is found too late shows as a request.
    pub(crate) fn of(&mut self, sandbox: &Sandbox, line: &str, hints: &[&str]) {
        let (earlier, start) = (self.server.requests().len(), Instant::now());
        let mut command = sandbox.command(line);
        command.env("OPENAI_BASE_URL", &self.server.url).env("CUDA_VISIBLE_DEVICES", "");
        let ran = Ran::from(command.output().unwrap());
        let duties = [
            ("exit 2", ran.code == 2),
            ("leave stdout empty", ran.stdout.is_empty()),
            ("make no run directory", !sandbox.path("results").exists()),
            ("ask no model", self.server.requests().len() == earlier),
            ("refuse at once", start.elapsed() < AT_ONCE),
            ("give a fix", FIXES.iter().any(|fix| ran.stderr.contains(fix))),
        ];
        let said = hints.iter().map(|hint| (*hint, ran.stderr.contains(hint)));
        let unmet: Vec<&str> =
            duties.into_iter().chain(said).filter(|(_, met)| !met).map(|(duty, _)| duty).collect();
        if !unmet.is_empty() {
            self.misses.push(format!(
                "kopt {line:.200}\nmisses {unmet:?}, with exit {}:\n{:.600}",
                ran.code, ran.stderr
            ));
        }
    }

    pub(crate) fn of_line(&mut self, line: &str, hints: &[&str]) {
        self.of(&Sandbox::with_workload(), line, hints);
    }

    /// The message must name the file too.
    pub(crate) fn of_edit(&mut self, file: &str, old: &str, new: &str, hints: &[&str]) {
        let sandbox = Sandbox::with_workload();
        sandbox.edit(file, old, new);
        self.of(&sandbox, RUN, &[&[file], hints].concat());
    }

    pub(crate) fn of_file(&mut self, file: &str, contents: impl AsRef<[u8]>, hints: &[&str]) {
        let sandbox = Sandbox::with_workload();
        sandbox.write(file, contents);
        self.of(&sandbox, RUN, &[&[file], hints].concat());
    }
}
