//! Results go to stdout and progress to stderr. All text is cleaned of keys and control codes first.

use std::collections::HashSet;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use comfy_table::{ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::narration::narrate;
use crate::engine::Reporter;
use crate::journal::{Event, State};
use crate::support::plain::{one_line, printable};
use crate::support::{Secrets, clean_json};

const TABLE_WIDTH: u16 = 120;

#[derive(Clone)]
pub(super) struct Console(Arc<Inner>);

struct Inner {
    secrets: Secrets,
    /// Draws nothing unless stderr is a terminal.
    spinner: ProgressBar,
    warned: Mutex<HashSet<String>>,
    /// Says whose progress it is, in a batch.
    prefix: String,
    /// Why some result did not reach stdout.
    unwritten: Mutex<Option<std::io::Error>>,
}

/// For errors from before there is a console. A closed pipe is nothing to report.
pub(super) fn last_words(message: &str) {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(message));
}

impl Console {
    pub(super) fn new(secrets: Secrets) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self(Arc::new(Inner {
            prefix: String::new(),
            unwritten: Mutex::default(),
            secrets,
            spinner: ProgressBar::new_spinner().with_style(style),
            warned: Mutex::default(),
        }))
    }

    fn clean(&self, text: &str) -> String {
        self.0.secrets.clean_result(text)
    }

    fn stop_spinner(&self) {
        self.0.spinner.set_message("");
        self.0.spinner.finish_and_clear();
    }

    pub(super) fn error(&self, error: &anyhow::Error) {
        self.stop_spinner();
        self.progress(&self.0.secrets.clean_message(&format!("error: {error:#}")));
    }

    /// A reader that has gone away wanted no more, so a closed pipe is no failure.
    fn print(&self, line: &str) {
        if let Err(error) = writeln!(std::io::stdout(), "{line}")
            && error.kind() != ErrorKind::BrokenPipe
        {
            *self.0.unwritten.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
        }
    }

    pub(super) fn check_printed(&self) -> anyhow::Result<()> {
        let unwritten = self.0.unwritten.lock().unwrap_or_else(PoisonError::into_inner).take();
        unwritten.map_or(Ok(()), Err).context("cannot write to stdout")
    }

    pub(super) fn result(&self, text: &str) {
        self.stop_spinner();
        self.print(&self.clean(text));
    }

    pub(super) fn json(&self, value: &impl Serialize) {
        self.stop_spinner();
        let json = clean_json(value, &|text| self.clean(text)).unwrap_or_default();
        self.print(&format!("{json:#}"));
    }

    pub(super) fn json_line(&self, value: &impl Serialize) {
        self.print(&clean_json(value, &|text| self.clean(text)).unwrap_or_default().to_string());
    }

    /// Ruled in a terminal, and plain lines in a pipe.
    pub(super) fn table(&self, header: &[&str], rows: Vec<Vec<String>>) {
        let mut table = Table::new();
        table.set_header(header).add_rows(
            rows.into_iter().map(|row| row.into_iter().map(|cell| self.clean(&cell)).collect::<Vec<_>>()),
        );
        if std::io::stdout().is_terminal() {
            let width = terminal_size::terminal_size().map_or(TABLE_WIDTH, |(width, _)| width.0);
            table
                .load_style(presets::UTF8_HORIZONTAL_ONLY)
                .set_content_arrangement(ContentArrangement::Dynamic)
                .set_width(width);
        } else {
            table.load_style(presets::NOTHING);
        }
        self.result(&table.trim_fmt());
    }
}

impl Reporter for Console {
    fn step(&self, text: &str) {
        let text = &format!("{}{text}", self.0.prefix);
        tracing::debug!("{}", self.clean(text));
        let spinner = &self.0.spinner;
        if spinner.message().is_empty() {
            spinner.reset();
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        spinner.set_message(one_line(&self.clean(text), 200));
    }

    fn progress(&self, text: &str) {
        let line = self.clean(&format!("{}{text}\n", self.0.prefix));
        self.0.spinner.suspend(|| drop(std::io::stderr().write_all(line.as_bytes())));
    }

    fn note(&self, text: &str) {
        self.progress(&format!("note: {}", self.0.secrets.clean_message(text)));
    }

    fn warn(&self, text: &str) {
        if self.0.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(text.into()) {
            self.progress(&format!("warning: {text}"));
        }
    }

    fn labelled(&self, name: &str) -> Arc<dyn Reporter> {
        let Inner { secrets, spinner, .. } = &*self.0;
        Arc::new(Self(Arc::new(Inner {
            secrets: secrets.clone(),
            spinner: spinner.clone(),
            warned: Mutex::default(),
            prefix: format!("{name}: "),
            unwritten: Mutex::default(),
        })))
    }

    fn event(&self, state: &State, event: &Event) {
        narrate(self, state, event);
    }
}
