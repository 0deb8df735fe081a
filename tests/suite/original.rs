//! The original tool's flags, configs, manifests and run directories.

use std::path::Path;

use crate::common::server::Server;
use crate::common::{Sandbox, assert_verdict, files_under};
use serde_json::{Value, json};

const MANIFEST: &str = "w/input_cases.json";
const RUN: &str = "results/run-001";
const PARTS: &str =
    "--input-cases w/input_cases.json --reference w/reference.cu --initial-kernel w/best.cu --device cpu";
const SIGNATURE: &str =
    "extern \"C\" __global__ void row_dot(const float* a, const float* x, float* y, int rows, int cols)";
const LAUNCH: &str = "// kopt: launch row_dot<<<rows, 32>>>(a, x, y, rows, cols)\n";

/// The sample in `w/`, far from the paths that it records.
fn sample() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy(Path::new("tests/fixtures/original-run"), "w");
    sandbox
}

fn remove(sandbox: &Sandbox, files: &[&str]) {
    files.iter().for_each(|file| std::fs::remove_file(sandbox.path(file)).unwrap());
}

fn edit_cases(sandbox: &Sandbox, edit: impl Fn(&mut Value)) {
    let mut cases = sandbox.json(MANIFEST);
    cases.as_array_mut().unwrap().iter_mut().for_each(edit);
    sandbox.write(MANIFEST, cases.to_string());
}

fn block(code: &str) -> String {
    format!("```cuda\n{code}```\n")
}

/// Sums each row in the reference's order, and ends with `store`.
fn row_kernel(store: &str) -> String {
    format!(
        "// kopt: launch row_dot<<<rows, 1>>>(a, x, y, rows, cols)\n{SIGNATURE} {{\n\
         const int row = blockIdx.x;\nfloat sum = 0.0f;\n\
         for (int c = 0; c < cols; ++c) sum += a[row * cols + c] * x[c];\n{store}\n}}\n"
    )
}

#[track_caller]
fn assert_fields(object: &Value, names: &str) {
    let missing: Vec<&str> = names.split_whitespace().filter(|name| object.get(name).is_none()).collect();
    assert!(missing.is_empty(), "no {missing:?} in {object}");
}

#[test]
fn the_samples_parts_run_with_no_model_and_report_as_the_original_did() {
    let sandbox = sample();
    let ran = sandbox.kopt(PARTS).exits(0);
    let lines: Vec<&str> = ran.stdout.lines().collect();
    let [.., summary, plot, best] = lines[..] else { panic!("{lines:?}") };
    for (line, label, name) in
        [(summary, "Summary: ", "summary.json"), (plot, "Timing plot: ", "heatmap.png")]
    {
        let path = Path::new(line.strip_prefix(label).unwrap());
        assert!(path.is_file() && path.ends_with(format!("{RUN}/{name}")), "{line}");
    }
    assert_eq!(best, "Best candidate: 0");

    let summary = sandbox.json(&format!("{RUN}/summary.json"));
    assert_fields(
        &summary,
        "run_id status error termination stop_reason objective best_geometric_mean_ms attempt_count \
         best_iteration best_total_ms speedup_vs_initial speedup_vs_reference candidate_changes \
         reference_geometric_mean_ms kernel_source_path cases baseline_iteration speedup_vs_baseline \
         timing_plot_path",
    );
    assert_eq!([&summary["status"], &summary["termination"]], ["complete", "iteration_limit"]);
    assert_fields(&summary["candidate_changes"][0], "iteration change_summary");
    assert_fields(
        &summary["cases"][1],
        "case_index purpose latency_ms request_path reference_latency_ms speedup_vs_reference",
    );

    let attempt = &sandbox.json(&format!("{RUN}/history.json"))[0];
    assert_fields(attempt, "iteration kernel_source case_runs hypothesis change_summary");
    assert_eq!(attempt["change_summary"], "Initial implementation");
    let case = &attempt["case_runs"][1];
    assert_fields(
        case,
        "case_index request harness_result comparison_result validation_ok size_summary purpose",
    );
    assert_fields(&case["harness_result"], "ok latency_ms");
    let saved = sandbox.json("w/best-case-1.json");
    for field in ["kernel", "grid", "block", "shared_memory_bytes"] {
        assert_eq!(case["request"][field], saved[field], "{field}");
    }
}

#[test]
fn every_flag_is_accepted_and_wins_over_the_config() {
    let (sandbox, server) = (sample(), Server::replying(Vec::new()));
    let line = format!(
        "--config w/config.json --description Rows --signature '{SIGNATURE}' {PARTS} --results-dir out \
         --max-iterations 0 --warmup 0 --iterations 3 --model some-model --reasoning-effort low \
         --max-retries 1 --nvidia-research --no-nvidia-research --use-nsight --draft-only --base-url {}",
        server.url
    );
    sandbox.kopt(&line).exits(0);
    let config = sandbox.json("out/run-001/config.json");
    assert_eq!(config["workload"]["description"], "Rows");
    let wanted = json!({
        "device": "cpu", "max_iterations": 0, "warmup": 0, "iterations": 3, "model": "some-model",
        "reasoning_effort": "low", "max_retries": 1, "nvidia_research": false, "use_nsight": true,
    });
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&config["optimizer"][name], value, "{name}");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn an_abbreviated_flag_is_refused_with_its_full_name() {
    Sandbox::new().kopt("--max-iter 2").exits(2).says("--max-iterations");
}

#[test]
fn a_positional_config_may_have_legacy_keys_and_inline_cases() {
    let sandbox = sample();
    let mut config = sandbox.json("w/config.json");
    let cases = sandbox.read(MANIFEST).replace("/home/user/optimizer/results/run-001", "../w");
    config["workload"]["input_cases"] = serde_json::from_str(&cases).unwrap();
    config["workload"]["input_cases"][0]["note"] = json!("unknown keys of a case are ignored");
    config["workload"]["reference"] = json!("../w/reference.cu");
    config["workload"]["kernel"] = json!("row_dot");
    config["optimizer"]["run_id"] = json!("old");
    config["optimizer"]["results_dir"] = json!("out");
    config["notes"] = json!("so are those at the top");
    sandbox.write("project/settings.json", config.to_string());

    sandbox.kopt("project/settings.json --config project/settings.json").exits(2).says("cannot be used with");
    sandbox.kopt("project/settings.json --device cpu --draft-only").exits(0).says("gpt-5-mini, is retired");
    let cases = sandbox.json("project/out/run-001/input_cases.json");
    assert_eq!(cases["cases"][1]["scalars"], json!({"rows": 64, "cols": 256}));
}

#[test]
fn a_moved_run_is_a_workload_and_is_left_as_it_was() {
    let sandbox = sample();
    let contents =
        || files_under(&sandbox.path("w")).into_iter().map(|file| (std::fs::read(&file).unwrap(), file));
    let before: Vec<_> = contents().collect();
    for (index, start) in
        ["resume w", "--workload w --draft-only", "--config w/config.json --draft-only --provider none"]
            .iter()
            .enumerate()
    {
        sandbox.kopt(&format!("{start} --device cpu")).exits(0);
        let initial = sandbox.read(&format!("results/run-00{}/initial.cu", index + 1));
        assert!(
            initial.contains("atomicAdd") && initial.contains("if rows == 64 && cols == 256"),
            "{initial}"
        );
    }
    assert_eq!(sandbox.kopt("verify w --device cpu --json").exits(0).json()["passed"], true);
    assert!(contents().eq(before));

    sandbox.edit("w/best.cu", "c += 32", "c += 64");
    sandbox.kopt("verify w --device cpu").exits(1).says("Regression");
}

#[test]
fn supplied_inputs_are_found_when_the_whole_project_has_moved() {
    let sandbox = Sandbox::new();
    sandbox.copy(Path::new("tests/fixtures/original-run"), "moved/results/run-001");
    std::fs::rename(sandbox.path("moved/results/run-001/inputs/attempt-0"), sandbox.path("moved/data"))
        .unwrap();
    sandbox.edit("moved/results/run-001/input_cases.json", "results/run-001/inputs/attempt-0", "data");
    sandbox.kopt("--workload moved/results/run-001 --device cpu --draft-only").exits(0);
}

#[test]
fn outputs_start_as_zeros_and_a_null_tolerance_is_zero() {
    let sandbox = sample();
    let close = row_kernel("y[row] += sum * 1.000001f;");
    assert_verdict(&sandbox.eval(&close, "--device cpu"), "correct", "");
    edit_cases(&sandbox, |case| {
        case["comparisons"][0]["absolute_tolerance"] = Value::Null;
        case["comparisons"][0]["relative_tolerance"] = Value::Null;
    });
    assert_verdict(&sandbox.eval(&close, "--device cpu"), "wrong", "`y`");
    assert_verdict(&sandbox.eval(&row_kernel("y[row] += sum;"), "--device cpu"), "correct", "");
}

#[test]
fn an_inout_buffer_starts_as_its_file() {
    let sandbox = sample();
    edit_cases(&sandbox, |case| {
        let y = &mut case["arguments"][2];
        let file = format!("y{}.bin", y["bytes"]);
        sandbox.write(
            &format!("w/{file}"),
            5f32.to_le_bytes().repeat(y["bytes"].as_u64().unwrap() as usize / 4),
        );
        (y["direction"], y["input_file"]) = (json!("inout"), json!(file));
    });
    sandbox.edit("w/reference.cu", "y[row] = sum", "y[row] += sum");
    assert_verdict(&sandbox.eval(&row_kernel("y[row] = 5.0f + sum;"), "--device cpu"), "correct", "");
}

#[test]
fn a_manifests_signature_may_have_types_that_kopt_does_not_know() {
    let sandbox = sample();
    for file in ["w/signature.cuh", "w/reference.cu", "w/best.cu"] {
        sandbox.edit(file, "const float* a", "const void* __restrict__ a");
        sandbox.edit(file, "const float* x", "float2* x");
    }
    for file in ["w/reference.cu", "w/best.cu"] {
        sandbox.edit(file, " a[", " ((const float*)a)[");
        sandbox.edit(file, " x[", " ((const float*)x)[");
    }
    sandbox.kopt("verify w --device cpu").exits(0).says("Verified");
}

#[test]
fn a_wrong_manifest_is_refused_before_a_model_writes_its_signature() {
    let rows = [
        ("/arguments/0/bytes", json!(448), "it holds 444 bytes"),
        ("/arguments/0/input_file", json!("gone.bin"), "[0].arguments[0].input_file"),
        ("/arguments/0/input_file", Value::Null, "needs an `input_file`"),
        ("/arguments/0/direction", json!("inptu"), "did you mean `input`"),
        ("/arguments/2/bytes", json!(13), "not a whole number of float"),
        ("/arguments/3/value", json!(1u64 << 31), "does not fit in int"),
        ("/comparisons/0/output_index", json!(2), "no comparison has `output_index` 0"),
        ("/comparisons/0/relative_tolerance", json!(-1), "0 or more"),
    ];
    let server = Server::replying(Vec::new());
    for (place, value, hint) in rows {
        let sandbox = sample();
        remove(&sandbox, &["w/signature.cuh"]);
        let mut cases = sandbox.json(MANIFEST);
        *cases[0].pointer_mut(place).unwrap() = value;
        sandbox.write(MANIFEST, cases.to_string());
        let line = format!("--input-cases {MANIFEST} --device cpu --base-url {}", server.url);
        sandbox.kopt(&line).exits(2).says(MANIFEST).says("[0]").says(hint);
        assert!(server.requests().is_empty() && !sandbox.path("results").exists(), "{place}");
    }
}

#[test]
fn a_missing_signature_comes_from_a_kernel_else_from_the_model() {
    let sandbox = sample();
    remove(&sandbox, &["w/signature.cuh"]);
    sandbox.kopt(&format!("{PARTS} --draft-only")).exits(0);
    assert_eq!(sandbox.json(&format!("{RUN}/config.json"))["workload"]["signature"], SIGNATURE);

    let alone = format!("--input-cases {MANIFEST} --device cpu --draft-only");
    sandbox.kopt(&alone).exits(2).says("has no signature");
    let reference = row_kernel("y[row] = sum;").replace("float sum", "double sum");
    let server = Server::replying(
        [format!("{SIGNATURE};\n"), reference.clone(), reference].map(|code| block(&code)).into(),
    );
    sandbox.kopt(&format!("{alone} --base-url {}", server.url)).exits(0);
    assert_eq!(sandbox.json("results/run-002/config.json")["workload"]["signature"], SIGNATURE);
}

#[test]
fn with_no_saved_request_the_launch_comes_from_the_model_else_the_error_shows_the_line() {
    let sandbox = sample();
    remove(&sandbox, &["w/best-case-0.json", "w/best-case-1.json"]);
    for flags in ["", "--provider none"] {
        let ran = sandbox.kopt(&format!("{PARTS} {flags}")).exits(2).says("w/best.cu has no launch line");
        ran.says("// kopt: launch row_dot<<<ceil_div(rows, 256), 256>>>(a, x, y, rows, cols)");
        assert!(!sandbox.path("results").exists());
    }

    let server = Server::replying(vec![block(LAUNCH)]);
    sandbox.kopt(&format!("{PARTS} --max-iterations 0 --base-url {}", server.url)).exits(0);
    let prompts = server.prompts();
    assert!(prompts.len() == 1 && prompts[0].contains("atomicAdd"), "{prompts:?}");
    assert_eq!(
        sandbox.read(&format!("{RUN}/initial.cu")),
        format!("{}\n{LAUNCH}", sandbox.read("w/best.cu"))
    );
}

#[test]
fn saved_launches_that_no_scalar_tells_apart_are_refused() {
    let sandbox = sample();
    let mut request = sandbox.json("w/best-case-1.json");
    (request["arguments"][3]["value"], request["arguments"][4]["value"]) = (json!(3), json!(37));
    sandbox.write("w/best-case-1.json", request.to_string());
    sandbox.kopt(PARTS).exits(2).says("best-case-1.json").says("the same integer scalars");
}
