//! A weakened check is loud, and a stored winner is judged by today's checks.

use serde_json::{Value, json};

use crate::common::{RIGHT, Sandbox, scale_kernel};
use crate::watch::{RUN, small_workload};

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

/// A run whose winner loses NaN, with a journal like that of a release that never tried any.
fn run_from_before_real_values() -> Sandbox {
    let sandbox = changed(|cases| cases["tensors"]["x"]["skip_probes"] = json!(["non_finite"]));
    sandbox.kopt("--workload w --device cpu --provider none").exits(0);
    sandbox.write(&format!("{RUN}/best.cu"), scale_kernel("y[i] = isnan(x[i]) ? 0 : a * x[i];"));
    assert_eq!(sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json()["best_candidate"], 1);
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
fn verify_marks_a_winner_that_fails_and_leaves_it_on_disk() {
    let sandbox = run_from_before_real_values();
    let best = sandbox.read(&format!("{RUN}/best.cu"));
    sandbox.kopt(&format!("verify {RUN} --device cpu")).exits(1).says("(`non_finite`)");
    assert_eq!(sandbox.read(&format!("{RUN}/best.cu")), best);
    assert!(sandbox.read(&format!("{RUN}/report.html")).contains("the winner FAILED"));
    sandbox.kopt(&format!("export {RUN} --to cpp --out out")).says("the winner FAILED");
    assert_eq!(sandbox.kopt(&format!("resume {RUN} --json")).exits(0).json()["best_candidate"], 0);
}
