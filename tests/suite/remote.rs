//! Workers behind a command, and several at once. A shell script stands in for the link, and replies are scripted.
#![cfg(unix)]

use crate::common::server::{Scripted, Server, fenced};
use crate::common::{self, RIGHT, Sandbox, scale_kernel};
use serde_json::{Value, json};

const RUN: &str = "--workload w --device cpu --worker-command 'sh link.sh' --json";

fn linked(script: &str) -> Sandbox {
    let sandbox = Sandbox::with_workload();
    sandbox.write("link.sh", script.replace("KOPT", common::binary().to_str().unwrap()));
    sandbox
}

/// Passes requests on, and signals the worker as it starts to probe, unless the file `spared` exists.
fn striking(signal: &str, afterwards: &str) -> Sandbox {
    linked(&format!(
        r#"[ -e spared ] && exec KOPT worker
        while IFS= read -r line; do
            printf '%s\n' "$line"
            case $line in *'"Probe"'*) {afterwards}; kill -{signal} $(cat pid); exit; esac
        done | sh -c 'echo $$ > pid; exec KOPT worker'"#
    ))
}

fn verdicts(summary: &Value) -> Value {
    summary["candidate_changes"].as_array().unwrap().iter().map(|each| each["verdict"].clone()).collect()
}

#[test]
fn a_banner_does_no_harm_and_keys_stay_at_home() {
    let sandbox =
        linked(r"env > seen; printf 'Welcome \377{to} gpu1\r\n{}\nno end of line'; exec KOPT worker");
    let output =
        sandbox.command(&format!("{RUN} --provider none")).env("OPENAI_API_KEY", "sk-stays-at-home").output();
    assert_eq!(verdicts(&common::Ran::from(output.unwrap()).exits(0).json()), json!(["correct"]));
    assert!(sandbox.read("seen").contains("PATH=") && !sandbox.read("seen").contains("sk-stays"));
}

#[test]
fn another_release_is_named_at_either_end() {
    let newer = r#"echo '{"kopt_protocol":99,"kopt_version":"7.0.0","id":1,"body":"new"}'; cat > /dev/null"#;
    linked(newer)
        .kopt(RUN)
        .exits(2)
        .says("the worker is kopt 7.0.0, with protocol 99")
        .says("on both machines");
    let older =
        r#"sed -u 's/"kopt_protocol":[0-9]*,"kopt_version":"[^"]*"/"kopt_protocol":1/' | KOPT worker"#;
    linked(older).kopt(RUN).exits(2).says("the client is kopt of an earlier release, with protocol 1");
}

#[test]
fn a_worker_that_dies_is_started_again_and_no_kernel_is_blamed() {
    let ran = striking("KILL", "touch spared").kopt(RUN).exits(0).says("starting it again");
    assert_eq!(verdicts(&ran.json()), json!(["correct"]));
}

#[test]
fn a_link_that_falls_silent_is_given_up() {
    let sandbox = striking("STOP", "touch spared; (sleep 20; kill -KILL $(cat pid)) > /dev/null 2>&1 & true");
    let ran = sandbox.kopt(&format!("{RUN} --timeout 3")).exits(0).says("has been silent for 10 s");
    assert_eq!(verdicts(&ran.json()), json!(["correct"]));
}

#[test]
fn a_link_that_keeps_dropping_leaves_a_run_to_resume() {
    let sandbox = striking("KILL", "true");
    assert_eq!(verdicts(&sandbox.kopt(RUN).exits(1).says("kopt resume").json()), json!([null]));
    assert!(sandbox.read("results/run-001/summary.json").contains("the worker `sh link.sh"));
    let report = sandbox.read("results/run-001/report.html");
    assert!(report.contains("the worker stopped without answering") && !report.contains("link.sh"));
    sandbox.write("spared", "");
    assert_eq!(verdicts(&sandbox.kopt("resume results/run-001 --json").exits(0).json()), json!(["correct"]));
}

#[test]
fn a_second_worker_checks_candidates_and_the_first_does_all_the_comparing() {
    let sandbox = linked(
        r#"while IFS= read -r line; do
            printf '%s\n' "$line" | tee -a $1.log
            # The first worker is held back until the second has work.
            case $1$line in first*'"Check"'*) for _ in $(seq 200); do [ -e patient ] && ! grep -q Check second.log && sleep 0.1; done; esac
        done | KOPT worker"#,
    );
    let bodies = [RIGHT, "y[i] = x[i] * a;", "y[i] = x[i];", "y[i] = 1 * a * x[i];"];
    let server =
        Server::start(move |call, _| Scripted::Text(fenced("scripted", &scale_kernel(bodies[call]))));
    sandbox.write(".env", format!("OPENAI_API_KEY=sk-scripted-key\nOPENAI_BASE_URL={}\n", server.url));
    let workers =
        "--worker-command 'sh link.sh first' --worker-command 'sh link.sh second' --worker-command false";
    let line =
        format!("--workload w --device cpu {workers} --parallel 4 --max-iterations 1 --max-retries 0 --json");
    let found = verdicts(&sandbox.kopt(&line).exits(0).json());
    assert_eq!(
        found.as_array().unwrap().iter().filter(|verdict| *verdict == "correct").count(),
        4,
        "{found}"
    );

    // All are waiting at once here, whatever the order of the replies was.
    std::fs::remove_file(sandbox.path("first.log")).unwrap();
    sandbox.write("second.log", "");
    sandbox.write("patient", "");
    let line = format!("--workload w --from results/run-001 --device cpu {workers} --provider none --json");
    assert_eq!(
        verdicts(&sandbox.kopt(&line).exits(0).says("going on without device cpu behind `false`").json()),
        found
    );
    let [first, second] = ["first.log", "second.log"].map(|log| sandbox.read(log));
    assert!(second.contains("\"Check\"") && !second.contains("\"Compare\"") && first.contains("\"Compare\""));
    sandbox.kopt("resume results/run-002").exits(0);
}

#[test]
fn all_devices_get_a_worker_each() {
    // The link makes the emulator pass for a host with three GPUs.
    let sandbox = linked(
        r#"tee -a asked | sed -u 's/{"Gpu":[0-9]}/"Cpu"/' | KOPT worker | sed -u 's/"gpus":0/"gpus":3/'"#,
    );
    ["a", "b", "c"]
        .iter()
        .for_each(|name| sandbox.copy("tests/fixtures/scale".as_ref(), &format!("set/{name}")));
    sandbox.kopt("batch set --device all --worker-command 'sh link.sh' --provider none").exits(0);
    for (name, ordinal) in [("a", 0), ("b", 1), ("c", 2)] {
        assert_eq!(
            sandbox.json(&format!("results/set/{name}/run-001/config.json"))["optimizer"]["device"],
            ordinal
        );
        assert!(sandbox.read("asked").contains(&format!("{{\"Gpu\":{ordinal}}}")));
    }
}
