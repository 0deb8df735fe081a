//! A model, scripted here, drafts whatever of the workload the user left out.

use crate::common::server::{Server, fenced};
use crate::common::{RIGHT, Sandbox, scale_kernel};
use serde_json::json;

const DESCRIBE: &str = "--description 'Scale a matrix' --device cpu";

fn cases(change: impl Fn(&mut serde_json::Value)) -> String {
    let mut draft = json!({
        "definition": "Each y is a times its x.",
        "signature": "void scale(const float* x, float* y, float a, int rows, int cols)",
        "tensors": {"x": {"shape": ["rows", "cols"], "fill": "normal(0, 1)"}, "y": {"shape": ["rows", "cols"]}},
        "ranges": {"rows": {"min": 1, "max": 2048}, "cols": {"min": 1, "max": 2048}},
        // Overstated, so that cases this quick count as large.
        "flops": "100000 * rows * cols",
        "cases": [
            {"purpose": "correctness", "scalars": {"a": 2, "rows": 5, "cols": 33}},
            {"purpose": "performance", "scalars": {"a": 2, "rows": 64, "cols": 256}},
            {"purpose": "performance", "scalars": {"a": 2, "rows": 256, "cols": 32}},
        ],
    });
    change(&mut draft);
    format!("```json\n{draft}\n```")
}

fn kernel(mark: &str, body: &str) -> String {
    fenced("scripted", &scale_kernel(&format!("{body}  // {mark}")))
}

#[test]
fn every_part_is_drafted_and_repaired_and_the_kernels_never_meet() {
    let server = Server::replying(vec![
        cases(|draft| draft["tensors"]["y"]["atol"] = json!(0.5)),
        cases(|_| {}),
        kernel("REFERENCE", "float sum = 0; sum += a * x[i]; y[i] = sum;"),
        kernel("INITIAL", "y[i] = x[i];"),
        kernel("REFERENCE", "if (i > 0) y[i] = a * x[i];"),
        kernel("REFERENCE", RIGHT),
        kernel("INITIAL", RIGHT),
    ]);
    let sandbox = Sandbox::new();
    let summary =
        sandbox.kopt(&format!("{DESCRIBE} --base-url {} --draft-only --json", server.url)).exits(0).json();
    assert_eq!((&summary["status"], &summary["attempt_count"]), (&json!("drafted"), &json!(0)));

    let prompts = server.prompts();
    for (prompt, feedback) in [
        (1, "remove the tolerances of `y`"),
        (2, "Each y is a times its x."),
        (4, "accumulates in `sum`"),
        (5, "never writes y[0, 0]"),
        (6, "elements of `y` are wrong"),
    ] {
        assert!(
            prompts[prompt].contains(feedback),
            "prompt {prompt} lacks {feedback:?}:\n{}",
            prompts[prompt]
        );
    }
    assert!([2, 4, 5].iter().all(|reference| !prompts[*reference].contains("INITIAL")));
    assert!([3, 6].iter().all(|initial| !prompts[*initial].contains("REFERENCE")));

    sandbox.edit("results/run-001/reference.cu", "REFERENCE", "reviewed");
    sandbox.kopt("resume results/run-001").exits(2).says("kopt --workload results/run-001");
    sandbox.kopt("--workload results/run-001 --max-iterations 0").exits(0);
    assert!(sandbox.read("results/run-002/reference.cu").contains("reviewed"));
    std::fs::remove_file(sandbox.path("results/run-001/reference.cu")).unwrap();
    sandbox.kopt("resume results/run-001 --max-iterations 0").exits(0).says("Best candidate: 0");
    assert_eq!(server.requests().len(), 7);
}

#[test]
fn when_the_kernels_still_disagree_the_reference_looks_again() {
    let server = Server::replying(vec![
        cases(|_| {}),
        kernel("", "y[i] = a + x[i];"),
        kernel("", RIGHT),
        kernel("", RIGHT),
        kernel("", RIGHT),
    ]);
    let sandbox = Sandbox::new();
    sandbox.kopt(&format!("{DESCRIBE} --base-url {} --max-iterations 0", server.url)).exits(0);
    assert!(server.prompts()[4].contains("written apart from yours disagrees"));
    assert!(sandbox.read("results/run-001/reference.cu").contains(RIGHT));
}

#[test]
fn fills_that_a_constant_would_pass_are_drafted_again() {
    let flat = cases(|draft| draft["tensors"]["x"]["fill"] = json!("normal(1000, 0.001)"));
    let server = Server::replying(vec![
        flat,
        kernel("", RIGHT),
        kernel("", RIGHT),
        cases(|_| {}),
        kernel("", RIGHT),
        kernel("", RIGHT),
    ]);
    Sandbox::new().kopt(&format!("{DESCRIBE} --base-url {} --max-iterations 0", server.url)).exits(0);
    assert!(server.prompts()[3].contains("a constant would pass for the output `y`"));
}

#[test]
fn only_what_is_missing_is_drafted() {
    let sandbox = Sandbox::with_workload();
    let server =
        Server::replying(vec![cases(|draft| draft["signature"] = json!("ignored")), kernel("", RIGHT)]);
    let signature = "void mine(const float* x, float* y, float a, int rows, int cols)";
    sandbox.kopt(&format!("{DESCRIBE} --signature '{signature}' --reference w/reference.cu --base-url {} --max-iterations 0", server.url)).exits(0);
    assert!(!server.prompts().is_empty());
    assert!(
        server.prompts().iter().all(|prompt| prompt.contains("double(a)") && prompt.contains("void mine("))
    );
    assert_eq!(sandbox.read("results/run-001/reference.cu"), sandbox.read("w/reference.cu"));
}

#[test]
fn drafts_that_never_hold_end_the_run_until_it_gets_more_retries() {
    let server = Server::replying(vec!["No.".into(), cases(|_| {}), kernel("", RIGHT), kernel("", RIGHT)]);
    let sandbox = Sandbox::new();
    sandbox
        .kopt(&format!("{DESCRIBE} --base-url {} --max-iterations 0 --max-retries 0", server.url))
        .exits(1)
        .says("could not draft the cases");
    sandbox.kopt("resume results/run-001 --max-retries 1").exits(0);
}
