//! Models behind an HTTP API. One client serves them all, and a [`Dialect`] says what the JSON means.

mod anthropic;
mod chat;
mod endpoint;
mod errors;
#[cfg(test)]
mod mock;
mod openai;
mod retry;
mod sse;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::Value;

pub(crate) use anthropic::ANTHROPIC;
pub(crate) use chat::CHAT;
pub(crate) use openai::OPENAI;

use super::{Answer, Context, Prompt, Provider, Reply};
use crate::settings::Effort;
use endpoint::Endpoint;

const CHECK_BASE_URL: &str = "check --base-url; it usually ends in /v1";
const TRY_LATER: &str = "try again later";
const NVIDIA: &str = "nvidia.com";
const SEARCHES: u32 = 6;
const CUT_OFF: &str = "the reply was cut off at the model's output limit";
const FILTERED: &str = "the reply was stopped by the provider's content filter";
const REFUSED: &str = "the model refused to answer";
/// Code takes 2 to 4 bytes a token, so a count far under this is of a prompt that was cut.
const MOST_BYTES_PER_TOKEN: u64 = 7;

pub(crate) struct Api {
    /// The first that is set holds the key.
    pub key_variables: &'static [&'static str],
    pub url_variable: &'static str,
    pub default_url: Option<&'static str>,
    pub default_model: Option<&'static str>,
    name: &'static str,
    /// What follows the base URL, less any part that the base URL already ends in.
    path: &'static str,
    headers: &'static [(&'static str, &'static str)],
    dialect: &'static (dyn Dialect + Sync),
}

pub(crate) struct Request {
    pub model: String,
    pub effort: Effort,
    pub max_output_tokens: Option<u32>,
}

/// Where a stream stands after an event.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flow {
    Going,
    /// The reply is whole, though its usage may follow.
    Whole,
    Over,
}

/// The JSON that reports a failure, or `None` for JSON that is not of this API at all.
type Unusable<'a> = Option<&'a Value>;

trait Dialect {
    /// None sets a temperature, which reasoning models reject.
    fn body(&self, request: &Request, prompt: &Prompt) -> Value;

    /// Adds a streamed event to `reply`.
    fn event<'a>(&self, event: &'a Value, reply: &mut Reply) -> Result<Flow, Unusable<'a>>;

    /// Reads a body that came whole instead of as a stream.
    fn whole<'a>(&self, body: &'a Value, reply: &mut Reply) -> Result<(), Unusable<'a>>;
}

/// Has no `Debug`, because it holds the key.
pub(crate) struct Remote {
    endpoint: Endpoint,
    request: Request,
}

impl Remote {
    /// An empty `key` is left out, for servers that take none.
    pub(crate) fn new(
        api: &'static Api,
        base_url: &str,
        key: &str,
        request: Request,
        retries: u32,
    ) -> Result<Self> {
        let (key, mut headers) = (key.trim(), HeaderMap::new());
        for (name, value) in api.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        if !key.is_empty() {
            let value = HeaderValue::from_str(&format!("Bearer {key}")).ok();
            let mut value = value.filter(|_| key.is_ascii()).ok_or_else(|| {
                anyhow!(
                    "the API key holds a line break or a non-ASCII character\nhelp: copy it into {} again",
                    api.key_variables[0]
                )
            })?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { endpoint: Endpoint::new(api, base_url, &request.model, headers, key, retries)?, request })
    }
}

impl Provider for Remote {
    fn ask(&self, prompt: &Prompt, context: &Context) -> Result<Answer> {
        let mut reply =
            self.endpoint.post(&self.endpoint.api.dialect.body(&self.request, prompt), context)?;
        let bytes = (prompt.prefix.len() + prompt.body.len()) as u64;
        if let Some(read) =
            reply.usage.input_tokens.filter(|read| (1..bytes / MOST_BYTES_PER_TOKEN).contains(read))
        {
            (context.notice)(&format!(
                "the server counted {read} tokens in a prompt of {bytes} bytes, so it may have cut it; raise its context size (Ollama: OLLAMA_CONTEXT_LENGTH)"
            ));
        }
        // llama.cpp's Responses API calls such a reply complete.
        let limit = self.request.max_output_tokens.map(u64::from);
        if reply.usage.output_tokens.zip(limit).is_some_and(|(written, limit)| written >= limit) {
            reply.defect = Some(CUT_OFF.into());
        }
        // A server with no search may answer from memory all the same.
        if prompt.search && reply.sources.is_empty() {
            reply.defect.get_or_insert("the brief cites none of NVIDIA's pages".into());
        } else if prompt.search {
            reply.text += &format!("\n\nSources:\n- {}\n", reply.sources.join("\n- "));
        }
        Ok(Answer::Reply(reply))
    }
}

fn cite(citation: &Value, reply: &mut Reply) {
    let url = citation["url"].as_str().and_then(|url| reqwest::Url::parse(url).ok());
    let is_nvidias = |url: &reqwest::Url| {
        format!(".{}", url.host_str().unwrap_or_default()).ends_with(&format!(".{NVIDIA}"))
    };
    let url = url.filter(is_nvidias).map(String::from).filter(|url| !reply.sources.contains(url));
    reply.sources.extend(url);
}

fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
