//! OpenAI's Responses API, and servers that copy it.

mod errors;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde_json::{Value, json};

use super::http::{CHECK_BASE_URL, Dialect, Endpoint, Failure};
use super::{Answer, Context, Prompt, Provider, Reply, Usage};

pub(crate) const DEFAULT_MODEL: &str = "gpt-6.1-terra";
pub(crate) const DEFAULT_BASE_URL: &str = "https://api.openai.com/v1";

/// Has no `Debug`, because it holds the key.
pub(crate) struct OpenAi {
    endpoint: Endpoint,
    model: String,
    reasoning_effort: String,
}

impl OpenAi {
    /// An empty `key` or `reasoning_effort` is left out of the request, for servers that take none.
    pub(crate) fn new(
        base_url: &str,
        key: String,
        model: String,
        reasoning_effort: String,
        retries: u32,
    ) -> Result<Self> {
        let key = key.trim();
        let mut headers = HeaderMap::new();
        if !key.is_empty() {
            let value = HeaderValue::from_str(&format!("Bearer {key}")).ok();
            let mut value = value.filter(|_| key.is_ascii()).ok_or_else(|| {
                anyhow!("the API key holds a line break or a non-ASCII character\nhelp: copy it into OPENAI_API_KEY again")
            })?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self {
            endpoint: Endpoint::new(base_url, "/responses", headers, key, retries)?,
            model,
            reasoning_effort,
        })
    }

    /// Sets no temperature, which reasoning models reject.
    fn request(&self, prompt: &Prompt) -> Value {
        let mut request = json!({
            "model": self.model,
            "instructions": prompt.prefix,
            "input": prompt.body,
            "stream": true,
            "store": false,
        });
        if !self.reasoning_effort.is_empty() {
            request["reasoning"] = json!({"effort": self.reasoning_effort});
        }
        request
    }

    /// Takes the outcome from a finished response. Its text replaces the deltas, if it has any.
    fn finish(&self, response: &Value, status: &str, reply: &mut Reply) -> Result<(), Failure> {
        if !matches!(status, "completed" | "incomplete") || !response["error"].is_null() {
            return Err(errors::explain(None, response, &self.model));
        }
        let messages = array(&response["output"]).iter().filter(|item| item["type"] == "message");
        let mut texts = Vec::new();
        for message in messages {
            let parts = array(&message["content"]);
            if parts.iter().any(|part| part["type"] == "refusal") {
                reply.defect = Some(REFUSED.to_owned());
            }
            texts.push(
                parts
                    .iter()
                    .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
                    .collect::<String>(),
            );
        }
        if texts.iter().any(|text| !text.is_empty()) {
            reply.text = texts.join("\n\n");
        }
        if status == "incomplete" || response["status"] == "incomplete" {
            let defect = match response["incomplete_details"]["reason"].as_str() {
                Some("max_output_tokens") => "the reply was cut off at the model's output limit",
                Some("content_filter") => "the reply was stopped by the provider's content filter",
                _ => "the reply was cut off",
            };
            reply.defect = Some(defect.to_owned());
        }
        let usage = &response["usage"];
        reply.usage = Usage {
            input_tokens: usage["input_tokens"].as_u64(),
            cached_input_tokens: usage["input_tokens_details"]["cached_tokens"].as_u64(),
            output_tokens: usage["output_tokens"].as_u64(),
            reasoning_tokens: usage["output_tokens_details"]["reasoning_tokens"].as_u64(),
        };
        Ok(())
    }
}

const REFUSED: &str = "the model refused to answer";

fn array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

impl Provider for OpenAi {
    fn ask(&self, prompt: &Prompt, context: &Context) -> Result<Answer> {
        self.endpoint.post(&self.request(prompt), self, context).map(Answer::Reply)
    }
}

impl Dialect for OpenAi {
    fn event(&self, event: &Value, reply: &mut Reply) -> Result<bool, Failure> {
        let kind = event["type"].as_str().unwrap_or_default();
        if kind == "error" || !event["error"].is_null() {
            return Err(errors::explain(None, event, &self.model));
        }
        let delta = event["delta"].as_str().unwrap_or_default();
        match kind.strip_prefix("response.") {
            Some("output_text.delta") => reply.text.push_str(delta),
            Some("refusal.delta") => {
                reply.text.push_str(delta);
                reply.defect = Some(REFUSED.to_owned());
            }
            Some(end @ ("completed" | "incomplete" | "failed")) => {
                return self.finish(&event["response"], end, reply).map(|()| true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn whole(&self, body: &Value, reply: &mut Reply) -> Result<(), Failure> {
        let body = body.get(0).unwrap_or(body);
        if body["output"].is_null() && body["error"].is_null() {
            return Err(Failure::fatal("the server's JSON is not a Responses API reply", CHECK_BASE_URL));
        }
        self.finish(body, body["status"].as_str().unwrap_or("completed"), reply)
    }

    fn rejection(&self, status: StatusCode, body: &Value) -> Failure {
        errors::explain(Some(status), body, &self.model)
    }
}
