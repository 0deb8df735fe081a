//! A weakened check is loud, and a stored winner is judged by today's checks.

use serde_json::{Value, json};

use crate::common::server::{Server, fenced};
use crate::common::{RIGHT, Sandbox, scale_kernel};
use crate::watch::{RUN, events, small_workload};

fn status<'a>(result: &'a Value, check: &str) -> &'a Value {
    &result["checks"].as_array().unwrap().iter().find(|record| record["check"] == check).unwrap()["status"]
}

fn changed(change: impl FnOnce(&mut Value)) -> Sandbox {
    let sandbox = small_workload();
    let mut cases = sandbox.json("w/input_cases.json");
    change(&mut cases);
    sandbox.write("w/input_cases.json", cases.to_string());
    sandbox
}

#[test]
fn a_whole_workload_weakens_nothing() {
    let result = small_workload().eval(&scale_kernel(RIGHT), "--device cpu");
    assert_eq!((&result["warnings"], &result["weaknesses"]), (&json!([]), &Value::Null));
    assert_eq!(
        ["shape_probes", "value_probes", "real_values"].map(|check| status(&result, check)),
        ["passed"; 3]
    );
}

#[test]
fn a_size_that_no_probe_varies_is_said_once_everywhere() {
    let sandbox = changed(|cases| {
        cases["ranges"].as_object_mut().unwrap().remove("rows");
        cases["cases"].as_array_mut().unwrap().iter_mut().for_each(|case| case["scalars"]["rows"] = json!(4));
    });
    let cause = "no probe varied `rows`";
    let result = sandbox.eval(&scale_kernel(RIGHT), "--device cpu");
    assert_eq!(status(&result, "shape_probes"), "weakened");
    let ran = sandbox
        .kopt("eval --workload w k.cu --device cpu")
        .exits(0)
        .says("WEAKENED")
        .says("entry in `ranges`");
    assert_eq!((ran.stdout + &ran.stderr).matches(cause).count(), 1);

    let ran = sandbox.kopt("--workload w --device cpu --provider none").exits(0);
    assert_eq!(ran.stderr.matches(cause).count(), 1);
    sandbox.kopt(&format!("export {RUN} --to cpp --out out")).exits(0).says(cause);
    assert!(sandbox.read("out/README.md").contains("hidden shapes: WEAKENED"));
    assert!(sandbox.read(&format!("{RUN}/report.html")).contains("tag weakened"));
}

#[test]
fn an_input_that_no_probe_varies_weakens_the_value_check_unless_it_is_constant() {
    let eval = |constant: bool| {
        let sandbox = changed(|cases| {
            cases["tensors"]["x"]["fill"] = json!("constant(2)");
            (cases["tensors"]["x"]["probe"], cases["tensors"]["x"]["constant"]) =
                (json!(false), json!(constant));
            cases["tensors"]["y"]["fill"] = json!("normal(0, 1)");
        });
        let kernel = scale_kernel("y[i] *= a * x[i];");
        sandbox.write("w/reference.cu", &kernel);
        sandbox.eval(&kernel, "--device cpu")
    };
    let result = eval(false);
    assert_eq!(status(&result, "value_probes"), "weakened");
    assert!(result["warnings"][0].as_str().unwrap().contains("no probe varied `x`"));
    assert_eq!(status(&eval(true), "value_probes"), "passed");
}

#[test]
fn probes_that_are_mostly_dropped_weaken_their_check() {
    let sandbox = small_workload();
    let is_usual = "fabsf(x[0]) < 9 && fabsf(x[0]) > 0.004f && x[0] != 1 && fabsf(x[rows * cols - 1]) < 9";
    sandbox.write("w/reference.cu", scale_kernel(&format!("y[i] = {is_usual} ? a * x[i] : NAN;")));
    let result = sandbox.eval(&sandbox.read("w/reference.cu"), "--device cpu --seed 1");
    assert_eq!(status(&result, "value_probes"), "weakened");
    assert!(result["weaknesses"].to_string().contains("probes were dropped"), "{}", result["weaknesses"]);
}

const LOSES_NAN: &str = "y[i] = isnan(x[i]) ? 0 : a * x[i];";

fn workload_without_nan() -> Sandbox {
    changed(|cases| cases["tensors"]["x"]["skip_probes"] = json!(["non_finite"]))
}

/// A run whose winner loses NaN.
fn run_from_before_real_values() -> Sandbox {
    let sandbox = workload_without_nan();
    sandbox.kopt("--workload w --device cpu --provider none").exits(0);
    sandbox.write(&format!("{RUN}/best.cu"), scale_kernel(LOSES_NAN));
    assert_eq!(sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json()["best_candidate"], 1);
    aged(sandbox)
}

/// Gives the run a journal like that of a release that never tried NaN.
fn aged(sandbox: Sandbox) -> Sandbox {
    let file = format!("{RUN}/journal.jsonl");
    let older = |line: &str| {
        let mut line: Value =
            serde_json::from_str(&line.replace(r#","skip_probes":["non_finite"]"#, "")).unwrap();
        if let Some(Value::Array(checks)) = line.pointer_mut("/evaluated/result/evaluation/checks") {
            checks.retain(|record| record["check"] != "real_values");
        }
        line.to_string() + "\n"
    };
    sandbox.write(&file, sandbox.read(&file).lines().map(older).collect::<String>());
    let mut cases = sandbox.json(&format!("{RUN}/input_cases.json"));
    cases["tensors"]["x"].as_object_mut().unwrap().shift_remove("skip_probes");
    sandbox.write(&format!("{RUN}/input_cases.json"), cases.to_string());
    sandbox
}

#[test]
fn a_stored_winner_that_fails_todays_checks_is_kept_and_marked_and_the_next_best_takes_over() {
    let sandbox = run_from_before_real_values();
    sandbox
        .kopt(&format!("export {RUN} --to cpp --out out"))
        .exits(0)
        .says("before kopt had these checks: real values");
    assert!(sandbox.read("out/README.md").contains("real values: not run"));
    assert!(sandbox.read("out/README.md").contains("real values. Help: `kopt resume RUN`"));

    let ran = sandbox
        .kopt(&format!("resume {RUN} --json"))
        .exits(0)
        .says("kept as candidate-0u.cu, fails today's checks");
    assert_eq!(ran.json()["best_candidate"], 0);
    assert!(sandbox.read(&format!("{RUN}/candidate-0u.cu")).contains("isnan"));
    assert!(!sandbox.read(&format!("{RUN}/best.cu")).contains("isnan"));
    sandbox.kopt(&format!("export {RUN} --to cpp --out new")).exits(0);
    assert!(sandbox.read("new/README.md").contains("real values: passed"));

    let journal = sandbox.read(&format!("{RUN}/journal.jsonl"));
    sandbox.kopt(&format!("resume {RUN}")).exits(0);
    assert_eq!(sandbox.read(&format!("{RUN}/journal.jsonl")), journal);
}

#[test]
fn a_winner_that_fails_verify_stays_on_disk_and_nothing_calls_it_correct() {
    let sandbox = run_from_before_real_values();
    let best = sandbox.read(&format!("{RUN}/best.cu"));
    sandbox.kopt(&format!("export {RUN} --to cpp")).exits(0);
    for _ in 0..2 {
        let ran = sandbox.kopt(&format!("verify {RUN} --device cpu")).exits(1).says("(`non_finite`)");
        ran.says(&format!("help: replace {RUN}/export/cpp, and any"));
    }
    assert_eq!(events(&sandbox, "refuted").len(), 1);
    assert_eq!(sandbox.read(&format!("{RUN}/best.cu")), best);

    let summary = sandbox.json(&format!("{RUN}/summary.json"));
    let winner = &sandbox.json(&format!("{RUN}/history.json"))[1];
    assert_eq!(
        [&summary["status"], status(&summary, "real_values"), status(winner, "real_values")],
        ["failed"; 3]
    );
    assert_eq!((&winner["verdict"], &summary["memory_cost"]), (&json!("wrong"), &Value::Null));
    let scored = sandbox.kopt(&format!("report {RUN} --json --out index.html")).exits(0).json();
    assert_eq!((&scored["runs"][0]["correct"], &scored["fast_p"]["0"]), (&json!(false), &json!(0.0)));
    assert!(sandbox.read("index.html").contains("its winner is wrong"));
    let page = sandbox.read(&format!("{RUN}/report.html"));
    assert!(page.contains("The winner failed a check") && page.contains("failed</span><span>real values"));
    for stale in ["Correct on the emulator", "before kopt had", "kopt verify .", "kopt export ."] {
        assert!(!page.contains(stale), "{stale}");
    }

    let export = format!("export {RUN} --to cpp --out out");
    sandbox.kopt(&export).exits(2).says("(`non_finite`)").says(&format!("help: `kopt resume {RUN}`"));
    assert!(!sandbox.path("out").exists());
    assert_eq!(sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json()["best_candidate"], 0);
    sandbox.kopt(&export).exits(0);
}

#[test]
fn a_marked_winner_is_not_cleared_by_a_later_pass() {
    let (sandbox, batch) = (small_workload(), "batch w --device cpu --provider none --results-dir b --json");
    let dir = sandbox.kopt(batch).exits(0).json()["workloads"][0]["run_dir"].as_str().unwrap().to_owned();
    let file = format!("{dir}/journal.jsonl");
    let mark = json!({"refuted": {"candidate": 0, "reason": "scripted", "failed_check": "racecheck"}});
    sandbox.write(&file, format!("{}{mark}\n", sandbox.read(&file)));
    assert_eq!(sandbox.kopt("report b --json").exits(0).json()["runs"][0]["correct"], false);
    sandbox.kopt(&format!("verify {dir}")).exits(0).says("stays marked");

    assert_eq!(sandbox.kopt(batch).exits(1).json()["workloads"][0]["status"], "failed");
    assert_eq!(sandbox.kopt("report b --json").exits(0).json()["runs"][0]["correct"], false);
    assert!(!sandbox.path(&format!("{dir}/best.cu")).exists());
}

#[test]
fn a_pass_is_recorded_once_and_only_from_the_runs_kind_of_device() {
    let sandbox = workload_without_nan();
    sandbox.kopt("--workload w --device cpu --provider none").exits(0);
    let (sandbox, file) = (aged(sandbox), format!("{RUN}/journal.jsonl"));
    let (own, before) = (sandbox.read(&file), sandbox.json(&format!("{RUN}/summary.json")));

    let elsewhere = own.replace(&format!(r#""name":{}"#, before["device"]), r#""name":"Another card""#);
    sandbox.write(&file, &elsewhere);
    sandbox.kopt(&format!("verify {RUN}")).exits(0).says("this pass is not recorded").says("kopt resume");
    assert_eq!(sandbox.read(&file), elsewhere);

    sandbox.write(&file, &own);
    sandbox.kopt(&format!("verify {RUN}")).exits(0).says("the run now records");
    let (journal, after) = (sandbox.read(&file), sandbox.json(&format!("{RUN}/summary.json")));
    assert_eq!((status(&after, "real_values"), &after["warnings"]), (&json!("passed"), &json!([])));
    assert_eq!((&after["status"], &after["memory_cost"]), (&json!("complete"), &before["memory_cost"]));
    for command in ["verify", "resume"] {
        sandbox.kopt(&format!("{command} {RUN}")).exits(0);
        assert_eq!(sandbox.read(&file), journal);
    }
}

#[test]
fn a_fallen_winner_costs_no_call_and_keeps_its_name() {
    let (sandbox, server) =
        (workload_without_nan(), Server::replying(vec![fenced("Coalesce", &scale_kernel(LOSES_NAN))]));
    let search = format!("--workload w --device cpu --max-iterations 1 --base-url {}", server.url);
    sandbox.kopt(&search).exits(0).says("Best candidate: 1");
    let sandbox = aged(sandbox);
    sandbox
        .kopt(&format!("resume {RUN} --base-url {}", server.url))
        .exits(0)
        .says("kept as candidate-1.cu")
        .says("Best candidate: 0");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn with_no_fallback_the_winners_files_go_and_the_advice_leads_somewhere() {
    let sandbox = workload_without_nan();
    sandbox.write("w/initial.cu", scale_kernel(LOSES_NAN));
    sandbox.kopt("--workload w --device cpu --provider none").exits(0);
    let (sandbox, advice) = (aged(sandbox), format!("--workload {RUN} --initial-kernel"));
    sandbox.kopt(&format!("resume {RUN}")).exits(1).says(&advice);
    sandbox.kopt(&format!("export {RUN} --to cpp")).exits(2).says(&advice);
    let exists = |name| sandbox.path(RUN).join(name).exists();
    assert_eq!(["best.cu", "best-case-0.json", "candidate-0.cu"].map(exists), [false, false, true]);
    sandbox.write("k.cu", scale_kernel(RIGHT));
    sandbox.kopt(&format!("{advice} k.cu --device cpu --provider none")).exits(0);
}
