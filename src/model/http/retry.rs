//! Which failures are tried again, and after how long.

use std::time::{Duration, SystemTime};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::header::HeaderMap;

use crate::model::{NoReply, Usage};
use crate::support::Secrets;
use crate::support::plain::{one_line, printable};

/// A server that asks for a longer wait is out of quota rather than busy.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const CAUSE_CHARS: usize = 500;

/// One failed attempt. The cause may quote the server, so it is redacted before it is shown.
pub(super) struct Failure {
    cause: String,
    help: String,
    retry: Retry,
    is_rejection: bool,
    billed: bool,
    usage: Box<Usage>,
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
        let (cause, help) = (cause.into(), help.into());
        Self { cause, help, retry: Retry::Never, is_rejection: false, billed: true, usage: Box::default() }
    }

    /// Tried again only if the server asks for it.
    pub(super) fn rejected(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { retry: Retry::IfServerSays, is_rejection: true, ..Self::fatal(cause, help) }
    }

    pub(super) fn transient(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { retry: Retry::Soon, ..Self::fatal(cause, help) }
    }

    /// The request never reached a model.
    pub(super) fn unbilled(self) -> Self {
        Self { billed: false, ..self }
    }

    pub(super) fn having_used(self, usage: Usage) -> Self {
        Self { usage: usage.into(), ..self }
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

    /// After `failures` earlier ones. The waits between attempts grow exponentially, with jitter.
    pub(super) fn report(self, failures: u32, retries: u32, secrets: &Secrets) -> NoReply {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(30))
            .with_max_times(retries as usize)
            .with_jitter();
        let retry_after = backoff.build().nth(failures as usize).and_then(|planned| match self.retry {
            Retry::Soon => Some(planned),
            Retry::After(wait) => Some(wait),
            Retry::Never | Retry::IfServerSays => None,
        });
        // Redacts before it shortens, or a cut could leave part of a key.
        let cause = one_line(&secrets.redact(&printable(&self.cause)), CAUSE_CHARS);
        let (attempts, help) = (failures + 1, secrets.redact(&self.help));
        let text = match retry_after {
            Some(wait) => format!("{cause}; retry {attempts} of {retries} in {:.1} s", wait.as_secs_f64()),
            None if failures > 0 => format!("{cause} ({attempts} attempts)\nhelp: {help}"),
            None => format!("{cause}\nhelp: {help}"),
        };
        NoReply {
            text,
            billed: self.billed,
            usage: *self.usage,
            retry_after,
            is_rejection: self.is_rejection,
        }
    }
}
