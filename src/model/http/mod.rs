//! Posts a request and reads the reply, streamed or whole. A [`Dialect`] says what the JSON means.

#[cfg(test)]
pub(super) mod mock;
mod retry;
mod sse;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Client, Response, StatusCode, Url};
use serde_json::Value;

pub(super) use retry::Failure;

use super::{Context, REPLY_LIMIT_BYTES, Reply, block_on, too_long};
use crate::input::Secrets;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// A model can reason for many minutes before it sends its first word.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Ends a stream that only ever sends keep-alives.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);
/// The last event repeats the reply, the instructions and the encrypted reasoning.
const EVENT_LIMIT_BYTES: usize = 16 << 20;
/// Each token comes in an event of about 300 bytes, so this is near a million tokens.
const STREAM_LIMIT_BYTES: usize = 256 << 20;
const ERROR_LIMIT_BYTES: usize = 64 << 10;

pub(super) const CHECK_BASE_URL: &str = "check --base-url; it usually ends in /v1";
pub(super) const TRY_LATER: &str = "try again later";

/// What one API's JSON means.
pub(super) trait Dialect {
    /// Adds a streamed event to `reply`, and says whether it was the last.
    fn event(&self, event: &Value, reply: &mut Reply) -> Result<bool, Failure>;

    /// Reads a body that came whole instead of as a stream.
    fn whole(&self, body: &Value, reply: &mut Reply) -> Result<(), Failure>;

    /// Explains an error status. A body that is not JSON comes as a string.
    fn rejection(&self, status: StatusCode, body: &Value) -> Failure;
}

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    secrets: Secrets,
    retries: u32,
    pub idle_timeout: Duration,
}

impl Endpoint {
    /// `key` is the credential in `headers`; it is removed from all that the server says.
    pub(super) fn new(
        base_url: &str,
        path: &str,
        headers: HeaderMap,
        key: &str,
        retries: u32,
    ) -> Result<Self> {
        let secrets = Secrets::new([key]);
        let url = Url::parse(base_url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.with_context(|| {
            format!(
                "the base URL {:?} is not an http or https URL\nhelp: write it like http://localhost:8080/v1",
                secrets.redact(base_url)
            )
        })?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the base URL holds a user name or a password\nhelp: remove it, and pass the credential as the API key"
        );
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{}{path}", base.strip_suffix(path).unwrap_or(base)));
        Ok(Self { client: client(&url, headers)?, url, secrets, retries, idle_timeout: IDLE_TIMEOUT })
    }

    pub(super) fn post(&self, request: &Value, dialect: &dyn Dialect, context: &Context) -> Result<Reply> {
        let attempt = || self.attempt(request, dialect, context.progress);
        let reply = block_on(
            context.cancel,
            retry::with_retries(attempt, self.retries, &self.secrets, context.notice),
        )?;
        let defect = reply.defect.map(|defect| self.secrets.redact(&defect));
        Ok(Reply { text: self.secrets.redact(&reply.text), usage: reply.usage, defect }.checked())
    }

    async fn attempt(
        &self,
        request: &Value,
        dialect: &dyn Dialect,
        progress: &dyn Fn(usize),
    ) -> Result<Reply, Failure> {
        let mut response = self.patiently(self.client.post(self.url.clone()).json(request).send()).await?;
        let status = response.status();
        if status.is_success() {
            return self.read_reply(response, dialect, progress).await;
        }
        if status.is_redirection() {
            let target = response.headers().get("location").and_then(|value| value.to_str().ok());
            return Err(Failure::fatal(
                format!("the server redirects to {} (HTTP {status})", target.unwrap_or("another address")),
                "kopt does not send the key across redirects; set --base-url to the final address",
            ));
        }
        // The status still means something when its body breaks off.
        let mut body = Vec::new();
        let _ = self.read_until(&mut response, &mut body, |body| body.len() > ERROR_LIMIT_BYTES).await;
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Err(dialect.rejection(status, &body).advised_by(response.headers()))
    }

    /// Goes by the body's first byte, because servers and proxies mislabel content types.
    async fn read_reply(
        &self,
        mut response: Response,
        dialect: &dyn Dialect,
        progress: &dyn Fn(usize),
    ) -> Result<Reply, Failure> {
        let full = |body: &[u8]| body.len() > EVENT_LIMIT_BYTES;
        let mut body = Vec::new();
        self.read_until(&mut response, &mut body, |body| full(body) || !body.trim_ascii().is_empty()).await?;
        match body.trim_ascii().first() {
            Some(b'<') => {
                Err(Failure::fatal("the server sent a web page, not a model's reply", CHECK_BASE_URL))
            }
            Some(b'{' | b'[') => {
                self.read_until(&mut response, &mut body, full).await?;
                let mut reply = Reply::default();
                if full(&body) {
                    reply.defect = Some(too_long());
                } else {
                    dialect.whole(&parse(&body)?, &mut reply)?;
                }
                Ok(reply)
            }
            _ => self.read_stream(response, body, dialect, progress).await,
        }
    }

    async fn read_stream(
        &self,
        mut response: Response,
        mut chunk: Vec<u8>,
        dialect: &dyn Dialect,
        progress: &dyn Fn(usize),
    ) -> Result<Reply, Failure> {
        let (mut events, mut reply, mut total) = (sse::Events::default(), Reply::default(), 0);
        loop {
            let ended = chunk.is_empty();
            for data in if ended { events.finish() } else { events.push(&chunk) } {
                if !matches!(data.trim_ascii(), b"" | b"[DONE]")
                    && dialect.event(&parse(&data)?, &mut reply)?
                {
                    return Ok(reply);
                }
            }
            if ended {
                return Err(Failure::transient("the stream ended before the reply was complete", TRY_LATER));
            }
            total += chunk.len();
            if reply.text.len() > REPLY_LIMIT_BYTES
                || events.held_bytes() > EVENT_LIMIT_BYTES
                || total > STREAM_LIMIT_BYTES
            {
                return Ok(Reply { defect: Some(too_long()), ..reply });
            }
            progress(reply.text.len());
            chunk.clear();
            self.read_until(&mut response, &mut chunk, |chunk| !chunk.is_empty()).await?;
        }
    }

    /// Appends to `body` until there is `enough`, or the response ends.
    async fn read_until(
        &self,
        response: &mut Response,
        body: &mut Vec<u8>,
        enough: impl Fn(&[u8]) -> bool,
    ) -> Result<(), Failure> {
        while !enough(body)
            && let Some(chunk) = self.patiently(response.chunk()).await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(())
    }

    async fn patiently<T>(&self, step: impl Future<Output = reqwest::Result<T>>) -> Result<T, Failure> {
        let server = || self.url.origin().ascii_serialization();
        let Ok(result) = tokio::time::timeout(self.idle_timeout, step).await else {
            let seconds = self.idle_timeout.as_secs_f64();
            return Err(Failure::transient(format!("{} sent nothing for {seconds} s", server()), TRY_LATER));
        };
        result.map_err(|error| {
            let what = if error.is_connect() { "cannot connect to" } else { "lost the connection to" };
            let error = anyhow::Error::new(error.without_url());
            Failure::transient(
                format!("{what} {}: {}", server(), error.root_cause()),
                "check --base-url, the network, and any proxy set in HTTPS_PROXY",
            )
        })
    }
}

fn parse(json: &[u8]) -> Result<Value, Failure> {
    serde_json::from_slice(json)
        .map_err(|error| Failure::transient(format!("the server sent broken JSON: {error}"), TRY_LATER))
}

fn client(url: &Url, headers: HeaderMap) -> Result<Client> {
    let mut builder = kopt_harness::tls::client_builder()
        .default_headers(headers)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(ATTEMPT_TIMEOUT)
        // Each call has its own runtime, which its connection cannot outlive.
        .pool_max_idle_per_host(0);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // A local server must work in a container that has no CA certificates.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        let error = anyhow::Error::new(error);
        anyhow::anyhow!(
            "cannot set up HTTPS: {}\nhelp: install the system's CA certificates",
            error.root_cause()
        )
    })
}
