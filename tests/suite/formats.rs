//! What a user stored with any release opens whole in this one.

use crate::common::Sandbox;
use serde_json::json;

fn old_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/run-format-1".as_ref(), "old");
    sandbox
}

#[test]
fn a_format_1_run_resumes_whole() {
    let sandbox = old_run();
    let best = sandbox.read("old/best.cu");
    let summary = sandbox.kopt("resume old --json").exits(0).json();
    let told = json!([
        summary["termination"],
        summary["best_iteration"],
        summary["attempt_count"],
        summary["usage"]["calls"]
    ]);
    assert_eq!(told, json!(["agent_stop", 1, 3, 5]));
    assert_eq!(sandbox.read("old/best.cu"), best);
    assert_eq!(sandbox.read("old/calls/005-iteration-2.reply.md"), "Stop: a scripted stop.");
    sandbox.kopt("resume old --max-iterations 3").exits(75).says("006-iteration-3.prompt.md");
}

#[test]
fn a_format_2_run_resumes_whole() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/run-format-2".as_ref(), "old");
    let best = sandbox.read("old/best.cu");
    let summary = sandbox.kopt("resume old --provider none --json").exits(0).json();
    let usage = &summary["usage"];
    let told = json!([summary["best_origin"], summary["attempt_count"], usage["calls"], usage["cost_usd"]]);
    assert_eq!(told, json!(["user", 3, 3, null]));
    assert!(usage["cost_usd_at_most"].is_f64() && sandbox.read("old/best.cu") == best);
}

#[test]
fn a_python_that_a_cuda_run_never_used_needs_no_flag_and_is_left_behind() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/run-format-2".as_ref(), "old");
    let journal = sandbox.read("old/journal.jsonl").replace(r#""python":null"#, r#""python":"./theirs""#);
    sandbox.write("old/journal.jsonl", journal);
    sandbox.kopt("resume old --provider none --language any").exits(2).says("--python ./theirs");
    sandbox.kopt("resume old --provider none").exits(0);
    let journal = sandbox.read("old/journal.jsonl");
    assert!(
        journal.lines().rfind(|line| line.contains(r#""python":"#)).unwrap().contains(r#""python":null"#)
    );
}

#[test]
fn a_format_1_workload_and_kernel_evaluate() {
    assert_eq!(
        old_run().kopt("eval --workload old old/best.cu --json").exits(0).json()["verdict"],
        "correct"
    );
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let sandbox = old_run();
    sandbox.edit("old/journal.jsonl", r#"{"started":{"format":1"#, r#"{"started":{"format":99"#);
    let journal = sandbox.read("old/journal.jsonl");
    sandbox.kopt("resume old").exits(2).says("upgrade kopt");
    assert_eq!(sandbox.read("old/journal.jsonl"), journal);
}

#[test]
fn the_recorded_gpu_run_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/gemm-format-1".as_ref(), "old");
    let lines = sandbox.kopt("report --trajectories old").exits(0).stdout;
    let steps: Vec<serde_json::Value> =
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let gained: Vec<bool> = steps.iter().filter_map(|step| Some(step["gain"].as_f64()? > 1.0)).collect();
    assert_eq!((steps.len(), gained), (10, vec![true, true, true, false, true, false]));
}

#[test]
fn a_reply_that_waits_for_the_journal_is_taken_whole() {
    let sandbox = old_run();
    let journal = sandbox.read("old/journal.jsonl");
    sandbox.write("old/journal.jsonl", &journal[..journal.rfind(r#"{"replied""#).unwrap()]);
    let waiting = std::fs::read("tests/fixtures/lines-format-1/arrived-003-cases.json").unwrap();
    sandbox.write("old/arrived-005-iteration-2.json", &waiting);
    sandbox.kopt("resume old").exits(75);

    let waiting: serde_json::Value = serde_json::from_slice(&waiting).unwrap();
    let journal = sandbox.read("old/journal.jsonl");
    let line = journal.lines().rfind(|line| line.starts_with(r#"{"replied""#)).unwrap();
    let kept = &serde_json::from_str::<serde_json::Value>(line).unwrap()["replied"];
    let text = sandbox.read("old/calls/005-iteration-2.reply.md");
    let reply = json!({"text": text, "usage": kept["usage"], "defect": kept["defect"]});
    assert_eq!(json!([kept["author"], reply]), waiting);
}
