//! The whole loop, in the real binary, over HTTP against a loopback server with scripted replies.

use crate::common::server::{Server, fenced};
use crate::common::{RIGHT, Sandbox, scale_kernel};
use serde_json::{Value, json};

/// Outlasts any limit that a test sets, but ends by itself.
const SPIN: &str = "if (i == 0) for (volatile double n = 0; n < 1e9; n = (3 * n + 3) / 3) {}";

fn column(history: &Value, field: &str) -> Value {
    history.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

#[test]
fn bad_kernels_are_fed_back_and_the_winner_is_kept() {
    let (sandbox, winner) = (Sandbox::with_workload(), scale_kernel(RIGHT));
    let server = Server::replying(vec![
        fenced("A typo", &scale_kernel("y[i] = a * z[i];")),
        fenced("Skips the last column", &scale_kernel("if (i % cols < cols - 1) y[i] = a * x[i];")),
        fenced("A null write", &scale_kernel("*reinterpret_cast<volatile float*>(size_t(rows < 0)) = 1;")),
        fenced("Never ends", &scale_kernel(SPIN)),
        fenced("Coalesce", &winner),
        format!("```cuda\n{}```", sandbox.read("w/initial.cu")),
    ]);
    sandbox.write(".env", format!("OPENAI_API_KEY=sk-scripted-key\nOPENAI_BASE_URL={}\n", server.url));
    let ran = sandbox.kopt("--workload w --device cpu --max-iterations 3 --timeout 2").exits(0);
    let rows = ran.stdout.lines().chain(ran.stderr.lines());
    let marked: Vec<_> = rows.filter(|row| row.trim_end().ends_with("  best")).collect();
    assert!(marked.len() == 1 && marked[0].contains("Coalesce"), "{ran:?}");

    let history = sandbox.json("results/run-001/history.json");
    assert_eq!(
        column(&history, "verdict"),
        json!(["correct", "compile_error", "wrong", "crashed", "timeout", "correct", "correct"])
    );
    assert_eq!(column(&history, "iteration"), json!([0, 1, 1, 1, 2, 2, 3]));
    assert_eq!(column(&history, "promoted"), json!([true, false, false, false, false, true, false]));
    for entry in history.as_array().unwrap() {
        assert_eq!(
            sandbox.read(&format!("results/run-001/{}", entry["file"].as_str().unwrap())),
            entry["kernel_source"]
        );
    }
    assert_eq!(
        [sandbox.read("results/run-001/best.cu"), sandbox.read("results/run-001/candidate-2.cu")],
        [winner.clone(), winner.clone()]
    );

    let (requests, prompts) = (server.requests(), server.prompts());
    assert_eq!(
        (requests[0].authorization.as_str(), &requests[0].body["model"]),
        ("Bearer sk-scripted-key", &json!("gpt-6.1-terra"))
    );
    assert!(
        requests
            .iter()
            .all(|request| request.prefix() == requests[0].prefix() && !request.prefix().is_empty()),
        "the prefix must stay cacheable"
    );
    for (prompt, feedback) in [
        (1, "kernel.cu:5"),
        (2, "last 1 of 33 columns"),
        (2, "never written"),
        (3, "null pointer"),
        (4, "still running"),
        (5, &winner),
    ] {
        assert!(
            prompts[prompt].contains(feedback),
            "prompt {prompt} lacks {feedback:?}:\n{}",
            prompts[prompt]
        );
    }
    assert_eq!(sandbox.read("results/run-001/calls/005-iteration-2-repair-1.prompt.md"), prompts[4]);

    let summary = sandbox.json("results/run-001/summary.json");
    let told = ["status", "termination", "best_iteration", "emulated", "best_geometric_mean_ms"]
        .map(|field| &summary[field]);
    assert_eq!(json!(told), json!(["complete", "iteration_limit", 2, true, null]));
    assert_eq!((&summary["usage"]["calls"], &summary["usage"]["input_tokens"]), (&json!(6), &json!(600)));

    let closing: Vec<&str> = ran.stdout.lines().rev().take(3).collect();
    assert_eq!(closing[0], "Best candidate: 2");
    assert!(
        std::fs::read(closing[1].strip_prefix("Timing plot: ").unwrap()).unwrap().starts_with(b"\x89PNG")
    );
    assert!(closing[2].starts_with("Summary: ") && closing[2].ends_with("summary.json"));
    assert!(
        !ran.stdout.contains(['\x1b', '─']) && !ran.stderr.contains(['\x1b', '\r']),
        "a pipe gets plain lines"
    );
    let svg = sandbox.read("results/run-001/heatmap.svg");
    assert!(
        ["Coalesce", "compile error", "crashed", "timeout", "best", "Emulated"]
            .iter()
            .all(|word| svg.contains(word))
    );
}

#[test]
fn a_faster_kernel_that_fails_a_hidden_probe_is_not_promoted() {
    let sandbox = Sandbox::with_workload();
    let server = Server::replying(vec![fenced("Hard-codes a", &scale_kernel("y[i] = 1.5f * x[i];"))]);
    let summary = sandbox
        .kopt(&format!(
            "--workload w --device cpu --base-url {} --max-iterations 1 --max-retries 0 --json",
            server.url
        ))
        .exits(0)
        .json();
    assert_eq!(
        (&summary["best_iteration"], &summary["candidate_changes"][1]["verdict"]),
        (&json!(0), &json!("wrong"))
    );
}

#[test]
fn a_model_may_stop_and_a_higher_limit_asks_it_again() {
    let sandbox = Sandbox::with_workload();
    let server = Server::replying(vec![
        "I would tile it.".into(),
        "Stop: at the limit".into(),
        fenced("Coalesce", &scale_kernel(RIGHT)),
    ]);
    let summary = sandbox
        .kopt(&format!("--workload w --device cpu --base-url {} --max-iterations 1 --json", server.url))
        .exits(0)
        .json();
    assert_eq!(
        (&summary["termination"], &summary["stop_reason"]),
        (&json!("agent_stop"), &json!("at the limit"))
    );
    assert!(server.prompts()[1].contains("Your last reply could not be used: the reply has no kernel"));
    assert_eq!(summary, sandbox.json("results/run-001/summary.json"));

    let summary = sandbox.kopt("resume results/run-001 --max-iterations 2 --json").exits(0).json();
    assert_eq!((&summary["termination"], &summary["best_iteration"]), (&json!("iteration_limit"), &json!(2)));
}

#[test]
fn a_wrong_initial_kernel_is_repaired_or_fails_the_run() {
    let sandbox = Sandbox::with_workload();
    sandbox.edit("w/initial.cu", "a * x", "x");
    sandbox.kopt("--workload w --device cpu").exits(1).says("no candidate is correct");
    let server = Server::replying(vec![fenced("Use a", &scale_kernel(RIGHT))]);
    let summary = sandbox
        .kopt(&format!("resume results/run-001 --base-url {} --max-iterations 1 --json", server.url))
        .exits(0)
        .json();
    assert!(server.prompts()[0].contains("## Repair candidate 0"));
    assert_eq!((&summary["baseline_iteration"], &summary["best_iteration"]), (&json!(1), &json!(1)));
}

#[test]
fn a_reference_that_beats_every_candidate_is_said_to() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("w/reference.cu", scale_kernel(RIGHT));
    sandbox.kopt("--workload w --device cpu").exits(0).says("the reference is faster than every candidate");

    // The cost of a workload that reads only part of its tensors says nothing.
    sandbox.edit("w/input_cases.json", "\"cases\"", "\"bytes\": \"8 * rows\", \"cases\"");
    let summary = sandbox.kopt("--workload w --device cpu --json").exits(0).json();
    assert!(!summary["warnings"].to_string().contains("the reference is faster"), "{summary}");
}

#[test]
#[cfg(unix)]
fn a_command_can_be_the_model() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("reply.md", fenced("Coalesce", &scale_kernel(RIGHT)));
    sandbox
        .kopt("--workload w --device cpu --max-iterations 1 --model-command 'cat > seen.md; cat reply.md'")
        .exits(0)
        .says("Best candidate: 1");
    assert_eq!(sandbox.read("seen.md"), sandbox.read("results/run-001/calls/001-iteration-1.prompt.md"));
}

#[test]
fn a_person_can_be_the_model_and_the_run_can_be_continued_and_verified() {
    let sandbox = Sandbox::with_workload();
    let waiting = sandbox
        .kopt("--workload w --device cpu --max-iterations 1 --provider manual --json")
        .exits(75)
        .json();
    let prompt = waiting["pending_prompts"][0].as_str().unwrap();
    assert!(std::fs::read_to_string(prompt).unwrap().contains("y = a * x"));
    sandbox.kopt("resume results/run-001").exits(75).says("001-iteration-1.reply.md");
    std::fs::write(prompt.replace(".prompt.", ".reply."), fenced("Coalesce", &scale_kernel(RIGHT))).unwrap();
    sandbox.kopt("resume results/run-001").exits(0).says("Best candidate: 1");
    assert!(!sandbox.path("results/run-001/pending").exists());

    let server = Server::replying(Vec::new());
    let parts = "--input-cases results/run-001/input_cases.json --reference results/run-001/reference.cu --initial-kernel results/run-001/best.cu";
    sandbox.kopt(&format!("{parts} --device cpu --max-iterations 0 --base-url {}", server.url)).exits(0);
    assert!(server.requests().is_empty(), "nothing needs drafting");
    assert_eq!(sandbox.read("results/run-002/candidate-0.cu"), sandbox.read("results/run-001/best.cu"));

    assert_eq!(sandbox.kopt("verify results/run-001 --json").exits(0).json()["ratio"], 1.0);
    sandbox.write("results/run-001/best.cu", sandbox.read("w/initial.cu"));
    sandbox.kopt("verify results/run-001").exits(1).says("Regression");
    sandbox.kopt("verify results/run-001 --min-ratio 0.01").exits(0);
    sandbox.write("results/run-001/best.cu", scale_kernel("y[i] = x[i];"));
    assert_eq!(sandbox.kopt("verify results/run-001 --json").exits(1).json()["verdict"], "wrong");
}

#[test]
fn the_readmes_first_command_improves_a_built_in_workload() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.kopt("workloads --json").exits(0).json().as_array().unwrap().len(), 21);
    let summary = sandbox.kopt("--workload softmax --device cpu --json").exits(0).json();
    assert_eq!(
        (&summary["best_iteration"], &summary["best_origin"], &summary["warnings"]),
        (&json!(1), &json!("library"), &json!([]))
    );
}

#[test]
fn the_doctor_gives_a_fix_for_whatever_is_missing() {
    let sandbox = Sandbox::new();
    let findings = sandbox.kopt("doctor --json").exits(0).json();
    let names = [
        "driver",
        "GPU",
        "NVRTC",
        "host compiler",
        "Python",
        "Triton",
        "confinement",
        "ncu",
        "compute-sanitizer",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
    ];
    assert_eq!(column(&findings, "name"), json!(names));
    assert!(findings.as_array().unwrap().iter().all(|finding| finding["ok"] == finding["fix"].is_null()));
    assert_eq!(findings[9]["ok"], false);
    sandbox.write(".env", "OPENAI_API_KEY=sk-scripted-key");
    assert!(!sandbox.kopt("doctor").exits(0).says("set, from the .env").stdout.contains("sk-scripted"));
}
