//! Keys and code go only where this user sent them, and stored commands run only if this user gave them.
#![cfg(unix)]

use serde_json::{Value, json};

use crate::common::server::{Scripted, Server};
use crate::common::{self, Ran, Sandbox, files_under};
use crate::watch::{RUN, finish, small_workload};

const SEARCH: &str = "--workload w --device cpu --max-iterations 1";
const KEY: &str = "sk-test-Zq81xWv7Lm3Tn5Rb";
const MODEL: &str = "--model-command 'touch ran; echo Stop: scripted'";

fn stopping() -> Server {
    Server::start(|_, _| Scripted::Text("Stop: scripted".into()))
}

fn as_someone_else(sandbox: &Sandbox, line: &str) {
    finish(sandbox.command(line).env("KOPT_DATA_DIR", sandbox.path("theirs"))).exits(0);
    let _ = std::fs::remove_file(sandbox.path("ran"));
}

/// `hosted` stands in for the provider's own service.
fn with_key(sandbox: &Sandbox, line: &str, hosted: &Server) -> Ran {
    finish(sandbox.command(line).env("OPENAI_API_KEY", KEY).env("OPENAI_BASE_URL", &hosted.url))
}

fn configure(sandbox: &Sandbox, optimizer: Value) {
    let mut config = sandbox.json("w/config.json");
    config["optimizer"] = optimizer;
    sandbox.write("w/config.json", config.to_string());
}

#[test]
fn a_command_in_someone_elses_run_or_batch_is_shown_and_not_run() {
    let sandbox = small_workload();
    sandbox.write("link.sh", format!("touch ran; exec '{}' worker", common::binary().display()));
    as_someone_else(&sandbox, &format!("{SEARCH} {MODEL} --worker-command 'sh link.sh'"));
    as_someone_else(&sandbox, &format!("batch w --device cpu --max-iterations 1 {MODEL}"));
    // A `.env` that came along cannot vouch for them.
    sandbox.write(".env", "KOPT_DATA_DIR=theirs");
    let resume = format!("resume {RUN} --max-iterations 2");
    finish(sandbox.command(&resume).env_remove("KOPT_DATA_DIR").env("XDG_DATA_HOME", sandbox.path("mine")))
        .exits(2)
        .says(MODEL)
        .says("--worker-command 'sh link.sh'");
    sandbox.kopt(&format!("{resume} --provider none")).exits(2).says("sh link.sh");
    sandbox.kopt("batch w --device cpu --max-iterations 2").exits(1).says(MODEL);
    assert!(!sandbox.path("ran").exists());

    // Giving them once is enough, wherever the run goes, but not for another command.
    sandbox.kopt(&format!("{resume} {MODEL} --worker-command 'sh link.sh'")).exits(0);
    std::fs::rename(sandbox.path(RUN), sandbox.path("moved")).unwrap();
    assert_eq!(sandbox.kopt("resume moved --max-iterations 3 --json").exits(0).json()["usage"]["calls"], 3);
    as_someone_else(&sandbox, "resume moved --model-command 'touch ran'");
    sandbox.kopt("resume moved --max-iterations 4").exits(2).says("'touch ran'");
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn an_address_in_someone_elses_run_gets_no_key() {
    let (sandbox, theirs, hosted) = (small_workload(), stopping(), stopping());
    as_someone_else(&sandbox, &format!("{SEARCH} --base-url {}", theirs.url));
    with_key(&sandbox, &format!("resume {RUN} --max-iterations 2"), &hosted).exits(2).says(&theirs.url);
    assert_eq!((theirs.requests().len(), hosted.requests().len()), (1, 0));
}

#[test]
fn links_in_someone_elses_folders_are_not_written_through() {
    let sandbox = small_workload();
    as_someone_else(&sandbox, &format!("{SEARCH} --provider none"));
    sandbox.write("mine/file", "mine");
    std::os::unix::fs::symlink(sandbox.path("mine"), sandbox.path(RUN).join("pending")).unwrap();
    sandbox.kopt(&format!("resume {RUN} --provider manual")).exits(2).says("is a link");
    std::fs::create_dir_all(sandbox.path("results/batch/w")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("mine/file"), sandbox.path("results/batch/w/workload.sha256"))
        .unwrap();
    sandbox.kopt("batch w --device cpu --provider none").exits(1).says("is a link");
    assert_eq!((files_under(&sandbox.path("mine")).len(), sandbox.read("mine/file")), (1, "mine".into()));
}

#[test]
fn a_workloads_command_address_or_folder_is_shown_and_stops_the_run() {
    let (sandbox, local, hosted) = (small_workload(), stopping(), stopping());
    let cases = [
        (json!({"model_command": "touch ran"}), "--model-command 'touch ran'"),
        (json!({"worker_command": "touch ran"}), "--worker-command 'touch ran'"),
        (json!({"provider": "openai", "model": "qwen3", "base_url": local.url}), &local.url),
        (json!({"results_dir": "../elsewhere"}), "--results-dir w/../elsewhere"),
    ];
    for (optimizer, shown) in cases {
        configure(&sandbox, optimizer);
        with_key(&sandbox, SEARCH, &hosted).exits(2).says(shown);
    }
    configure(&sandbox, json!({"worker_command": "touch ran"}));
    sandbox.kopt("eval --workload w w/initial.cu --device cpu").exits(2).says("'touch ran'");
    assert!(["ran", "elsewhere", "results"].iter().all(|name| !sandbox.path(name).exists()));
    assert!(local.requests().is_empty() && hosted.requests().is_empty());

    // What is not used is not passed on as the user's own.
    configure(&sandbox, json!({"model_command": "touch ran"}));
    sandbox.kopt(&format!("{SEARCH} --provider none")).exits(0);
    sandbox.kopt(&format!("resume {RUN} --provider command")).exits(2).says("no command to run");
    configure(&sandbox, json!({"base_url": local.url}));
    with_key(&sandbox, "--config w/config.json --device cpu", &hosted).exits(0);
    assert_eq!((local.requests().len(), hosted.requests().len()), (1, 0));
}

#[test]
fn work_for_a_local_model_stays_with_it() {
    let (sandbox, local, hosted) = (small_workload(), stopping(), stopping());
    finish(sandbox.command(SEARCH).env("OPENAI_BASE_URL", &local.url)).exits(0);
    with_key(&sandbox, &format!("resume {RUN} --max-iterations 2"), &hosted).exits(0);
    assert_eq!(local.requests().len(), 2);
    with_key(&sandbox, &format!("resume {RUN} --provider chat --model m"), &hosted).exits(2).says(&local.url);
    with_key(&sandbox, &format!("--from {RUN} --model gpt-6"), &hosted).exits(2).says(&local.url);
    for start in ["--from", "--workload"] {
        with_key(&sandbox, &format!("{start} {RUN} --max-iterations 5"), &hosted)
            .exits(0)
            .says("only rechecks");
    }
    sandbox.kopt(&format!("{SEARCH} {MODEL} --results-dir own")).exits(0);
    with_key(&sandbox, "resume own/run-001 --max-iterations 2 --model m", &hosted)
        .exits(2)
        .says("--provider");
    sandbox.kopt(&format!("{SEARCH} --provider manual --results-dir by-hand")).exits(75);
    with_key(&sandbox, "--workload by-hand/run-001", &hosted).exits(0).says("only rechecks");

    // A run with no model in between changes nothing.
    with_key(&sandbox, "--from own/run-001 --results-dir own", &hosted).exits(0);
    for between in ["results/run-002", "own/run-002"] {
        with_key(&sandbox, &format!("--workload {between} --max-iterations 5"), &hosted)
            .exits(0)
            .says("only rechecks");
        with_key(&sandbox, &format!("resume {between} --max-iterations 5 --model gpt-6"), &hosted).exits(2);
    }
    sandbox.copy(&sandbox.path("w"), "set/a");
    sandbox.kopt(&format!("batch set --device cpu --max-iterations 1 {MODEL}")).exits(0);
    sandbox.copy(&sandbox.path("w"), "set/b");
    with_key(&sandbox, "batch set --device cpu --max-iterations 1", &hosted).exits(1).says("--model-command");
    assert!(hosted.requests().is_empty());

    // With no key, even a mistake here could reach nothing.
    for flags in ["--model qwen3", "--provider anthropic --model qwen3", "--model gpt-oss:20b"] {
        sandbox.kopt(&format!("{SEARCH} {flags}")).exits(2).says("does not send your work there");
    }
}

#[test]
fn a_key_goes_to_no_address_that_the_user_did_not_pair_it_with() {
    let (sandbox, server) = (small_workload(), stopping());
    let run = |flags: &str| finish(sandbox.command(&format!("{SEARCH} {flags}")).env("OPENAI_API_KEY", KEY));
    run(&format!("--provider chat --model qwen3 --base-url {} --max-retries 0", server.url));
    sandbox.write(".env", format!("OPENAI_BASE_URL={}", server.url));
    run("").exits(2).says("the .env here sets OPENAI_BASE_URL");
    assert_eq!(Vec::from_iter(server.requests().into_iter().map(|request| request.authorization)), [""]);
}

#[test]
fn no_part_of_an_address_that_can_hold_a_key_is_stored() {
    let (sandbox, server) = (small_workload(), stopping());
    let url = server.url.replace("/v1", "/hunter2-A/v1?code=hunter2-B#hunter2-C");
    sandbox.kopt(&format!("{SEARCH} --base-url '{url}'")).exits(0);
    let resume = format!("resume {RUN} --max-iterations 2");
    sandbox.kopt(&resume).exits(2).says("give the flag again");
    finish(sandbox.command(&resume).env("OPENAI_BASE_URL", &url)).exits(0);
    sandbox.kopt(&format!("{resume} --model-command 'MY_KEY=hunter2-D true {url}'")).exits(0);
    let failing = format!("f() {{ echo 401 for $* >&2; exit 1; }}; f \"{url}\" -u me:hunter2-E");
    sandbox
        .kopt(&format!("resume {RUN} --max-iterations 3 --model-command '{failing}'"))
        .exits(1)
        .says("401 for");
    assert_eq!(server.requests().len(), 2);
    for file in files_under(&sandbox.path("")) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("hunter2"),
            "{}",
            file.display()
        );
    }
}

#[test]
fn a_config_with_no_key_stops_ready_to_resume() {
    let (sandbox, server) = (small_workload(), stopping());
    let ran = sandbox.kopt("--config w/config.json --device cpu --results-dir results --json");
    assert_eq!(ran.exits(2).says("no API key").json()["status"], "failed");
    sandbox.kopt(&format!("resume {RUN}")).exits(2).says("no API key");
    let summary = with_key(&sandbox, &format!("resume {RUN} --json"), &server).exits(0).json();
    assert_eq!(summary["termination"], "agent_stop");
}

#[test]
fn a_name_that_looks_like_a_formula_stays_text() {
    let sandbox = small_workload();
    let names = ["=1+1", "+A1", "@SUM(1)", "a;=1+1"];
    sandbox.write(
        "list.jsonl",
        names.map(|name| format!("{}\n", json!({"name": name, "workload": "gone"}))).concat(),
    );
    let table = sandbox.kopt("batch list.jsonl --provider none --device cpu --csv").exits(1).stdout;
    let firsts = Vec::from_iter(table.lines().skip(1).map(|line| line.split(',').next().unwrap()));
    assert_eq!(firsts, ["'=1+1", "'+A1", "'@SUM(1)", "a;'=1+1"]);
}
