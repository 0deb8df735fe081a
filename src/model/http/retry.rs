//! Which failures are tried again, and after how long.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow};
use backon::{ExponentialBuilder, Retryable};
use reqwest::header::HeaderMap;

use crate::input::Secrets;
use crate::model::BadRequest;
use crate::report::plain::{one_line, printable};

/// A server that asks for a longer wait is out of quota rather than busy.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const CAUSE_CHARS: usize = 500;

/// One failed attempt. The cause may quote the server, so it is redacted before it is shown.
pub(super) struct Failure {
    cause: String,
    help: String,
    retry: Retry,
    is_rejection: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Retry {
    Never,
    IfServerSays,
    Soon,
    After(Duration),
}

impl Failure {
    /// No further attempt can help, whatever the headers say.
    pub(super) fn fatal(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: help.into(), retry: Retry::Never, is_rejection: false }
    }

    /// Tried again only if the server asks for it.
    pub(super) fn rejected(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { retry: Retry::IfServerSays, is_rejection: true, ..Self::fatal(cause, help) }
    }

    pub(super) fn transient(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { retry: Retry::Soon, ..Self::fatal(cause, help) }
    }

    /// Obeys `x-should-retry`, `retry-after-ms` and `retry-after`.
    pub(super) fn advised_by(mut self, headers: &HeaderMap) -> Self {
        let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
        let wait = |name, per_second: f64| {
            Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? / per_second).ok()
        };
        let date =
            || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(SystemTime::now()).ok();
        let wait = wait("retry-after-ms", 1e3).or_else(|| wait("retry-after", 1.0)).or_else(date);
        self.retry = match (self.retry, header("x-should-retry"), wait) {
            (Retry::Never, ..) | (_, Some("false"), _) => Retry::Never,
            (Retry::IfServerSays, advice, _) if advice != Some("true") => Retry::Never,
            (_, _, Some(wait)) if wait > LONGEST_WAIT => {
                self.help = format!("the server asks for a wait of {} s; try again then", wait.as_secs());
                Retry::Never
            }
            (_, _, wait) => wait.map_or(Retry::Soon, Retry::After),
        };
        self
    }

    /// Redacts before it shortens, or a cut could leave part of a key.
    fn shown_cause(&self, secrets: &Secrets) -> String {
        one_line(&secrets.redact(&printable(&self.cause)), CAUSE_CHARS)
    }
}

/// Makes up to `1 + retries` attempts, with exponential backoff and jitter between them.
pub(super) async fn with_retries<T, Attempt: Future<Output = Result<T, Failure>>>(
    attempt: impl FnMut() -> Attempt,
    retries: u32,
    secrets: &Secrets,
    notice: &dyn Fn(&str),
) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_delay(Duration::from_secs(30))
        .with_max_times(retries as usize)
        .with_jitter();
    let mut retried = 0;
    let result = attempt
        .retry(backoff)
        .when(|failure| matches!(failure.retry, Retry::Soon | Retry::After(_)))
        .adjust(|failure, planned| match failure.retry {
            Retry::After(wait) => planned.and(Some(wait)),
            _ => planned,
        })
        .notify(|failure, wait| {
            retried += 1;
            let cause = failure.shown_cause(secrets);
            notice(&format!("{cause}; retry {retried} of {retries} in {:.1} s", wait.as_secs_f64()));
        })
        .await;
    result.map_err(|failure| {
        let attempts = if retried > 0 { format!(" ({} attempts)", retried + 1) } else { String::new() };
        let text =
            format!("{}{attempts}\nhelp: {}", failure.shown_cause(secrets), secrets.redact(&failure.help));
        if failure.is_rejection { BadRequest(text).into() } else { anyhow!(text) }
    })
}
