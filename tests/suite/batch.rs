//! `kopt batch` and `kopt report` over several runs, with scripted replies.

use std::sync::Barrier;

use crate::common::server::{Scripted, Server, fenced};
use crate::common::{self, RIGHT, Sandbox, scale_kernel};
use serde_json::{Value, json};

/// Two workloads that take a tenth and a half of some job.
fn folder() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, share) in [("a-small", 0.1), ("b-large", 0.5)] {
        sandbox.copy("tests/fixtures/scale".as_ref(), &format!("set/{name}"));
        let config = format!("set/{name}/config.json");
        sandbox.edit(
            &config,
            "\"workload\"",
            &format!("\"optimizer\": {{\"share\": {share}}}, \"workload\""),
        );
    }
    sandbox
}

fn column(result: &Value, field: &str) -> Value {
    result["workloads"].as_array().unwrap().iter().map(|each| each[field].clone()).collect()
}

#[test]
fn iterations_go_where_the_most_time_is_left_to_win() {
    let sandbox = folder();
    sandbox.write("reply.md", fenced("scripted", &scale_kernel(RIGHT)));
    let batch = |budget: u32| {
        let line = format!("batch set --device cpu --model-command 'cat reply.md' --budget {budget} --json");
        column(&sandbox.kopt(&line).exits(0).json(), "iterations")
    };
    assert_eq!(batch(1), json!([0, 1]), "the larger share goes first");
    assert_eq!(batch(2), json!([1, 1]), "it is now fast, so the other has more to win");
    assert_eq!(batch(2), json!([1, 1]), "a spent budget buys nothing more");

    let report =
        sandbox.kopt("report results --json --fast-p 0,1").exits(0).says("only towards fast_0").json();
    assert_eq!(
        (report["runs"].as_array().unwrap().len(), &report["fast_p"]),
        (2, &json!({"0": 1.0, "1": 0.0}))
    );
}

#[test]
fn a_broken_workload_does_not_stop_the_others() {
    let sandbox = folder();
    sandbox.write("set/a-small/reference.cu", "nothing");
    let result = sandbox.kopt("batch set --device cpu --provider none --json").exits(1).json();
    assert_eq!(column(&result, "status"), json!(["failed", "complete"]));
    assert!(result["workloads"][0]["error"].as_str().unwrap().contains("no `__global__`"));
}

#[test]
fn bad_requests_name_the_fix() {
    let sandbox = folder();
    sandbox.copy("tests/fixtures/profile-format-1".as_ref(), "model");
    sandbox.copy("tests/fixtures/profile-format-1".as_ref(), "newer");
    sandbox.edit("newer/profile.json", "\"format\": 1", "\"format\": 3");
    sandbox.write("typo.jsonl", "\"softmax\"\n{\"descripton\": \"x\"}\n");
    sandbox.write("torn.jsonl", "\"softmax\"\n\n{\"name\": ]\n");
    sandbox.write("path.jsonl", "{\"name\": \"../up\", \"workload\": \"softmax\"}\n");
    for (line, hint) in [
        ("batch sofmax", "did you mean `softmax`"),
        ("batch tmp", "holds no workloads"),
        ("batch set set/a-small", "two workloads are named `a-small`"),
        ("batch set --max-cost 1", "--price"),
        ("batch set --device 0,cpu", "cannot be mixed"),
        ("batch set --slurm --budget 2", "cannot be used with"),
        ("batch typo.jsonl", "line 2: typo.jsonl: descripton: unknown field"),
        ("batch torn.jsonl", "torn.jsonl:3:"),
        ("batch path.jsonl", "cannot name a folder"),
        ("batch model", "--python python3"),
        ("batch newer", "upgrade kopt"),
        ("report set", "is not a run"),
    ] {
        sandbox.kopt(line).exits(2).says(hint);
    }
}

fn with_server(sandbox: &Sandbox, server: &Server) {
    sandbox.write(".env", format!("OPENAI_API_KEY=sk-scripted-key\nOPENAI_BASE_URL={}\n", server.url));
}

#[test]
fn runs_wait_for_the_model_together_on_one_worker_and_are_not_done_twice() {
    let (sandbox, both) = (folder(), Barrier::new(2));
    // No reply comes until both runs have asked.
    let server = Server::start(move |_, _| {
        both.wait();
        Scripted::Text(fenced("scripted", &scale_kernel(RIGHT)))
    });
    with_server(&sandbox, &server);
    let worker = format!("sh -c 'echo >> started; exec {} worker'", common::binary().display());
    let batch = |more: &str| {
        sandbox.kopt(&format!("batch set --device cpu --worker-command \"{worker}\" {more}")).exits(0)
    };
    let result = batch("--max-iterations 2 --json").json();
    assert_eq!(
        (column(&result, "iterations"), column(&result, "tokens")),
        (json!([2, 2]), json!([220, 220]))
    );
    assert_eq!(sandbox.read("started"), "\n");

    let table = batch("--max-iterations 2 --csv").stdout;
    assert!(
        table.starts_with("workload,status,termination,iterations,")
            && table.contains("\nb-large,complete,iteration_limit,2,"),
        "{table}"
    );
    assert_eq!(
        (server.requests().len(), sandbox.read("started").len()),
        (4, 1),
        "finished work needs neither"
    );
    assert_eq!(column(&batch("--max-iterations 3 --json").json(), "iterations"), json!([3, 3]));
}

#[test]
fn one_budget_covers_all_runs_and_all_commands() {
    let sandbox = folder();
    let server = Server::start(|_, _| Scripted::Text(fenced("scripted", &scale_kernel(RIGHT))));
    with_server(&sandbox, &server);
    let batch = |tokens: u32| {
        sandbox
            .kopt(&format!("batch set --device cpu --jobs 1 --max-iterations 2 --max-tokens {tokens} --json"))
            .exits(0)
            .json()
    };
    assert_eq!(column(&batch(220), "status"), json!(["complete", "unfinished"]));
    for _ in 0..2 {
        let result = batch(330);
        assert_eq!(
            (column(&result, "iterations"), &result["termination"]),
            (json!([2, 1]), &json!("token_limit"))
        );
    }
    let priced = sandbox
        .kopt("batch set --device cpu --jobs 1 --max-iterations 1 --max-cost 5 --price 1,1 --json")
        .exits(0)
        .json();
    assert!(priced["termination"].is_null(), "a price that comes later covers earlier replies");
    assert_eq!((column(&batch(0), "iterations"), server.requests().len()), (json!([2, 2]), 4));
}

#[test]
fn a_list_names_folders_and_parts_from_its_own_place() {
    let sandbox = folder();
    let parts = json!({"name": "a+be\u{301}", "reference": "a-small/reference.cu", "input_cases": "a-small/input_cases.json"});
    sandbox
        .write("set/list.jsonl", format!("\u{feff}\"b-large\"\r\n\r\n{parts}\r\n{{\"workload\": \"gone\"}}"));
    let result = sandbox.kopt("batch set/list.jsonl --device cpu --provider none --json").exits(1).json();
    assert_eq!(column(&result, "workload"), json!(["b-large", "a+be\u{301}", "gone"]));
    assert_eq!(column(&result, "status"), json!(["complete", "complete", "failed"]));
    assert!(sandbox.path("results/list/a+be\u{301}/run-001/best.cu").exists());
}

#[test]
fn a_dead_worker_is_left_out_and_a_namesake_is_not_taken_for_finished() {
    let sandbox = folder();
    let line = format!(
        "batch set --device cpu --worker-command false --worker-command '{} worker' --json",
        common::binary().display()
    );
    let result = sandbox
        .kopt(&line)
        .exits(0)
        .says("the worker `false` stopped")
        .says("going on without device cpu behind `false`")
        .json();
    assert_eq!(column(&result, "status"), json!(["complete", "complete"]));
    sandbox.edit("set/b-large/reference.cu", "] = ", "] = -");
    let result = sandbox.kopt(&line).exits(1).says("is of another workload").json();
    assert_eq!(column(&result, "status"), json!(["complete", "failed"]));
}

#[test]
fn a_change_to_any_file_that_decides_the_result_is_noticed() {
    let sandbox = Sandbox::new();
    for name in ["project", "spmv"] {
        sandbox.copy(format!("examples/real/{name}").as_ref(), &format!("set/{name}"));
    }
    let statuses = |code| {
        column(&sandbox.kopt("batch set --device cpu --provider none --json").exits(code).json(), "status")
    };
    assert_eq!(statuses(0), json!(["complete", "complete"]));
    for (file, expected) in [
        ("project/src/row_norm.cu", ["failed", "complete"]),
        ("project/include/normkit/reduce.cuh", ["failed", "complete"]),
        ("spmv/setup.cu", ["complete", "failed"]),
        ("spmv/data/data.npy", ["complete", "failed"]),
    ] {
        let file = format!("set/{file}");
        let original = std::fs::read(sandbox.path(&file)).unwrap();
        sandbox.write(&file, [&original[..], b"// more"].concat());
        assert_eq!(statuses(1), json!(expected), "{file}");
        sandbox.write(&file, original);
    }
    std::fs::create_dir(sandbox.path("moved")).unwrap();
    std::fs::rename(sandbox.path("set"), sandbox.path("moved/set")).unwrap();
    sandbox.kopt("batch moved/set --device cpu --provider none").exits(0);
}

#[test]
fn a_stored_fingerprint_keeps_its_meaning() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/batch-format-1/kept".as_ref(), "kept");
    sandbox.copy("tests/fixtures/run-format-1".as_ref(), "results/batch/kept/run-001");
    let stored = std::fs::read(common::repo("tests/fixtures/batch-format-1/workload.sha256")).unwrap();
    sandbox.write("results/batch/kept/workload.sha256", stored);
    sandbox.kopt("batch kept --device cpu --provider none").exits(0);
    sandbox.edit("kept/scale.cuh", "a * x", "x * a");
    sandbox.kopt("batch kept --device cpu --provider none").exits(1).says("has changed");
}

#[test]
fn other_standards_or_an_edit_neither_pass_for_finished_nor_refill_the_budget() {
    let sandbox = folder();
    let server = Server::start(|_, _| Scripted::Text(fenced("scripted", &scale_kernel(RIGHT))));
    with_server(&sandbox, &server);
    let line = "batch set --device cpu --jobs 1 --max-iterations 2 --max-tokens 220 --json";
    sandbox.kopt(line).exits(0);
    sandbox.kopt(&format!("{line} --deterministic")).exits(1).says("was judged under another");
    sandbox.edit("set/a-small/config.json", "\"share\"", "\"precision\": \"fp16\", \"share\"");
    let result = sandbox.kopt(line).exits(1).says("has changed").json();
    assert_eq!((column(&result, "tokens"), server.requests().len()), (json!([220, null]), 2));
}

#[test]
fn failures_and_warnings_reach_the_table_and_the_score() {
    let sandbox = folder();
    sandbox.copy("tests/fixtures/scale".as_ref(), "set/c-wrong");
    sandbox.write("set/a-small/reference.cu", "nothing");
    sandbox.write("set/b-large/reference.cu", scale_kernel(RIGHT));
    sandbox.write("set/c-wrong/initial.cu", scale_kernel("y[i] = x[i];"));
    let ran = sandbox.kopt("batch set --device cpu --provider none --json").exits(1);
    let result = ran
        .says("b-large: warning: the reference is faster")
        .says("its own copy of the initial kernel")
        .json();
    assert!(result["workloads"][1]["warnings"][0].as_str().unwrap().contains("use reference.cu"));
    let report = sandbox.kopt("report results/set --json --fast-p 0").exits(0).json();
    assert_eq!(report["fast_p"]["0"], 1.0 / 3.0);
    assert!(sandbox.read("results/set/index.html").contains("could not begin"));
}

#[test]
fn an_idle_worker_takes_over_from_one_that_is_still_queued() {
    let sandbox = folder();
    // The first command reads its requests and never answers.
    let line = format!(
        "batch set --device cpu --provider none --worker-command \"sh -c 'cat > asked; true'\" --worker-command '{} worker' --json",
        common::binary().display()
    );
    let result = sandbox.kopt(&line).exits(0).says("has not answered yet").json();
    assert_eq!(column(&result, "status"), json!(["complete", "complete"]));
}
