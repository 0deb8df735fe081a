//! Turns any API's errors into a cause, a fix, and whether to try again.

use reqwest::StatusCode;
use serde_json::Value;

use super::retry::Failure;
use super::{Api, TRY_LATER};

const BILLING: &[&str] = &[
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "billing_error",
    "enforced_spend_limit_reached",
    "contract_spend_limit_reached",
];
const OVERFLOW: &[&str] = &["context_length_exceeded", "exceed_context_size_error"];
/// Some servers report an overflow as a plain 400 or 500.
const OVERFLOW_PHRASES: &[&str] =
    &["context size", "context window", "maximum context length", "prompt is too long"];
const UNKNOWN_MODEL: &[&str] = &["model_not_found", "model_deprecated", "model_retired"];
const BUSY: &[&str] = &[
    "server_error",
    "server_is_overloaded",
    "overloaded_error",
    "slow_down",
    "api_error",
    "timeout_error",
    "timeout",
];

/// `status` is `None` for an error that arrives after HTTP 200.
pub(super) fn explain(status: Option<StatusCode>, body: &Value, api: &Api, model: &str) -> Failure {
    // The error may be wrapped in an array, nested under `error`, or the body itself.
    let body = body.get(0).unwrap_or(body);
    let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
    let message = [&error["message"], &error["detail"], error, &error["code"]]
        .into_iter()
        .find_map(|text| text.as_str().filter(|text| !text.trim().is_empty()))
        .unwrap_or("no reason given");
    let is = |names: &[&str]| {
        names.iter().any(|name| {
            [&error["code"], &error["type"], &error["details"]["error_code"]]
                .iter()
                .any(|field| *field == name)
        })
    };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.to_lowercase().contains(phrase));
    let code = status.map(|status| u64::from(status.as_u16())).or(error["code"].as_u64());
    let http = status.map_or(String::new(), |status| format!(" (HTTP {})", status.as_u16()));
    let cause = |what: &str| format!("{what}{http}: {message}");

    if is(BILLING) || says(&["credit balance"]) || code == Some(402) {
        Failure::fatal(
            cause("the account is out of credit"),
            "add credit or raise the spending limit at the provider",
        )
    } else if is(&["invalid_api_key", "authentication_error"]) || code == Some(401) {
        Failure::fatal(
            cause("the server rejected the API key"),
            format!(
                "set {} to a valid key; one in the environment overrides the one in .env",
                api.key_variable
            ),
        )
    } else if is(OVERFLOW) || says(OVERFLOW_PHRASES) || code == Some(413) {
        Failure::fatal(
            cause(&format!("the prompt is too long for `{model}`")),
            "choose a --model with a larger context, or raise a local server's context size",
        )
    } else if is(UNKNOWN_MODEL) || matches!(code, Some(404 | 410)) {
        let example = api
            .default_model
            .filter(|default| *default != model)
            .map(|default| format!(", such as {default}"))
            .unwrap_or_default();
        Failure::fatal(
            cause(&format!("the server does not offer `{model}` at this address")),
            format!(
                "pass a current --model{example}, and check --base-url: it usually ends in /v1, \
                 and must serve {}",
                api.name
            ),
        )
    } else if is(&["rate_limit_exceeded", "rate_limit_error"]) || code == Some(429) {
        Failure::transient(cause("the rate limit was reached"), TRY_LATER)
    } else if matches!(code, Some(408 | 409 | 499..)) || (code.is_none() && (is(BUSY) || is_unnamed(error))) {
        Failure::transient(cause("the server failed"), TRY_LATER)
    } else if code == Some(403) {
        Failure::rejected(cause("the server denied access"), format!("check that the key may use `{model}`"))
    } else {
        Failure::rejected(
            cause("the server rejected the request"),
            "check --model, and that the model supports this --reasoning-effort",
        )
    }
}

/// Whether a model may have worked on a request that ended so, as when a gateway gives up on one that goes on.
/// The exceptions say that the request was turned away, or that the gateway could not connect.
pub(super) fn may_be_billed(status: StatusCode) -> bool {
    let code = status.as_u16();
    matches!(code, 408 | 499..) && !matches!(code, 501 | 503 | 505 | 511 | 521..=523 | 525 | 526 | 529)
}

/// A stream that fails with no code and no type gives no reason to blame the request.
fn is_unnamed(error: &Value) -> bool {
    error["code"].is_null() && (error["type"].is_null() || error["type"] == "error")
}
