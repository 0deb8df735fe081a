//! The provider against a scripted server.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use kopt_harness::cancel::Cancel;

use super::*;
use crate::model::http::mock::{Script, Server, response, serve};
use crate::model::testing::{PROMPT, ask, assert_cancels, reply};

const KEY: &str = "sk-test-0123456789";
const RECORDED_STREAM: &str = include_str!("../../../tests/fixtures/llama-cpp/responses.sse");
const RECORDED_JSON: &str = include_str!("../../../tests/fixtures/llama-cpp/responses-truncated.json");
const RECORDED_OVERFLOW: &str = include_str!("../../../tests/fixtures/llama-cpp/chat-overflow.json");

fn connect(base_url: &str, retries: u32) -> Result<OpenAi> {
    OpenAi::new(base_url, KEY.into(), "some-model".into(), "high".into(), retries)
}

fn scripted(scripts: Vec<Script>, retries: u32) -> (OpenAi, Server) {
    let server = serve(scripts);
    (connect(&server.base_url, retries).unwrap(), server)
}

fn once(status: &str, body: impl std::fmt::Display) -> Script {
    Script::Once(response(status, body))
}

fn stream(events: &[Value]) -> Script {
    once("200 OK", events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>())
}

fn delta(text: &str) -> Value {
    json!({"type": "response.output_text.delta", "delta": text})
}

fn completed() -> Value {
    json!({"type": "response.completed", "response": {}})
}

#[test]
fn a_recorded_stream_gives_text_and_usage() {
    let server = serve(vec![once("200 OK", RECORDED_STREAM)]);
    let reply = reply(&connect(&format!("{}/", server.base_url), 0).unwrap());
    assert!(reply.text.starts_with("The capital of France") && reply.defect.is_none());
    let usage = Usage {
        input_tokens: Some(37),
        cached_input_tokens: Some(36),
        output_tokens: Some(32),
        reasoning_tokens: None,
    };
    assert_eq!(reply.usage, usage);

    let (head, body) = server.requests.recv().unwrap();
    assert!(head.starts_with("POST /v1/responses ") && head.contains(&format!("Bearer {KEY}")), "{head}");
    let expected = json!({
        "model": "some-model", "instructions": "rules\n", "input": "task",
        "stream": true, "store": false, "reasoning": {"effort": "high"},
    });
    assert_eq!(body, expected);
}

#[test]
fn plain_json_works_in_place_of_a_stream() {
    assert_eq!(reply(&scripted(vec![once("200 OK", RECORDED_JSON)], 0).0).text, "Once upon a time,");
}

#[test]
fn bad_replies_are_kept_with_a_defect() {
    let incomplete = |reason| json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}});
    let endless = |start, repeated| Script::Endless(response("200 OK", start), repeated);
    let cases = [
        (stream(&[delta("half"), incomplete("max_output_tokens")]), "half", "cut off"),
        (stream(&[incomplete("content_filter")]), "", "filter"),
        (stream(&[json!({"type": "response.refusal.delta", "delta": "no"}), completed()]), "no", "refused"),
        (stream(&[completed()]), "", "empty"),
        (endless("", format!("data: {}\n\n", delta(&"€".repeat(999)))), "€", "limit"),
        (endless("data: ", "x".repeat(9999)), "", "limit"),
        (endless("{", "x".repeat(9999)), "", "limit"),
    ];
    for (script, start, defect) in cases {
        let reply = reply(&scripted(vec![script], 0).0);
        assert!(reply.text.starts_with(start) && reply.text.len() <= 1 << 20);
        assert!(reply.defect.unwrap().contains(defect), "{defect}");
    }
}

#[test]
fn transient_failures_are_retried_from_a_clean_start() {
    let failures = [
        stream(&[delta("cut")]),
        Script::Once(String::new()),
        once("429 Busy\r\nretry-after-ms: 1\r\nretry-after: 999", KEY),
        once("503 Down\r\nretry-after: 0", "<html>"),
        once("400 Bad\r\nx-should-retry: true\r\nretry-after: 0", ""),
        stream(&[delta("cut"), json!({"type": "error", "code": "server_error"})]),
    ];
    for failure in failures {
        let (model, _server) = scripted(vec![failure, stream(&[delta("whole"), completed()])], 1);
        let notices = RefCell::new(Vec::new());
        let notice = |line: &str| notices.borrow_mut().push(line.to_owned());
        let answer =
            model.ask(&PROMPT, &Context { cancel: &Cancel::default(), notice: &notice, progress: &|_| {} });
        assert_eq!(answer.unwrap(), Answer::Reply(Reply { text: "whole".into(), ..Reply::default() }));
        assert!(
            matches!(&notices.take()[..], [line] if line.contains("retry 1 of 1") && !line.contains(KEY))
        );
    }
}

#[test]
fn final_failures_name_cause_and_fix_after_one_request() {
    let failed =
        json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}});
    let cases = [
        (once("401 No", json!({"error": {"message": format!("bad key {KEY}")}})), "bad key [redacted]"),
        (once("429 No\r\nx-should-retry: true", json!({"error": {"type": "insufficient_quota"}})), "credit"),
        (once("429 No\r\nretry-after: 3600", ""), "wait of 3600 s"),
        (once("429 No\r\nretry-after: Fri, 01 Jan 2100 00:00:00 GMT", ""), "wait of"),
        (once("500 No\r\nx-should-retry: false", ""), "server failed"),
        (once("400 No", json!([{"error": {"code": "model_not_found"}}])), "`some-model`"),
        (once("400 No", RECORDED_OVERFLOW), "too long"),
        (stream(&[failed]), "too long"),
        (once("307 Moved\r\nlocation: /elsewhere", ""), "/elsewhere"),
        (once("200 OK", json!({"error": {"code": 402}})), "credit"),
        (once("200 OK", "<html>"), "web page"),
        (Script::Endless(response("404 No", ""), KEY.repeat(99)), "--base-url"),
    ];
    for (script, expected) in cases {
        let (model, server) = scripted(vec![script, stream(&[completed()])], 3);
        let error = format!("{:?}", ask(&model, &PROMPT).unwrap_err());
        assert!(error.contains(expected) && error.contains("\nhelp: ") && !error.contains("sk-"), "{error}");
        assert_eq!(server.requests.try_iter().count(), 1, "{error}");
    }
}

#[test]
fn retries_run_out_even_when_the_server_invites_more() {
    let (model, _server) = scripted((0..4).map(|_| once("429 Busy\r\nretry-after: 0", "")).collect(), 2);
    assert!(ask(&model, &PROMPT).unwrap_err().to_string().contains("(3 attempts)"));
}

#[test]
fn an_echoed_key_is_redacted_even_across_deltas() {
    let (model, _server) = scripted(vec![stream(&[delta(&KEY[..5]), delta(&KEY[5..]), completed()])], 0);
    assert_eq!(reply(&model).text, "[redacted]");
}

#[test]
fn progress_counts_the_reply_so_far() {
    let (model, _server) = scripted(vec![stream(&[delta("abc")])], 0);
    let bytes = Cell::new(0);
    let context =
        Context { cancel: &Cancel::default(), notice: &|_| {}, progress: &|count| bytes.set(count) };
    assert!(model.ask(&PROMPT, &context).is_err());
    assert_eq!(bytes.get(), 3);
}

#[test]
fn waits_end_on_timeout_or_cancellation() {
    let (mut model, _server) = scripted(vec![Script::Silence], 0);
    model.endpoint.idle_timeout = Duration::from_millis(200);
    assert!(ask(&model, &PROMPT).unwrap_err().to_string().contains("sent nothing"));

    let keep_alives = Script::Endless(response("200 OK", ""), ":\n".into());
    for script in [Script::Silence, keep_alives, once("429 Busy\r\nretry-after: 100", "")] {
        assert_cancels(&scripted(vec![script], 1).0);
    }
}

#[test]
fn bad_urls_and_keys_are_refused_before_any_request() {
    for url in ["", "localhost:8080", "ftp://localhost", "http://", "http://me:hidden@localhost", KEY] {
        let error = connect(url, 0).err().unwrap().to_string();
        assert!(error.contains("base URL") && !error.contains("hidden") && !error.contains(KEY), "{error}");
    }
    let error =
        OpenAi::new("http://localhost", "sk-a\nb".into(), String::new(), String::new(), 0).err().unwrap();
    assert!(error.to_string().contains("line break"));
}
