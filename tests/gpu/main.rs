//! What only a real card can show. Run these with `cargo test --release --test gpu -- --ignored`.

#[path = "../common/mod.rs"]
mod common;
mod findings;
mod large;
mod races;
mod speedups;
mod triton;

use common::gauntlet::{On, run_gauntlet};
use common::server::{Server, fenced};
use common::{RIGHT, Sandbox, assert_verdict, scale_kernel};
use kopt_harness::lang::cuda::fold_header;
use serde_json::Value;

/// Outlasts any limit that a test sets, but ends by itself.
const SPIN: &str = "for (const long long start = clock64(); clock64() - start < 12'000'000'000ll;) {}";

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("tests/fixtures/gpu/{name}.cu")).unwrap()
}

fn status<'a>(result: &'a Value, check: &str) -> &'a Value {
    &result["checks"].as_array().unwrap().iter().find(|record| record["check"] == check).unwrap()["status"]
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn the_gauntlet() {
    let folders = std::fs::read_dir("tests/gauntlet").unwrap().map(|folder| folder.unwrap().path());
    assert_eq!(run_gauntlet(&folders.collect::<Vec<_>>(), On::Gpu), 89);
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn the_real_workloads() {
    let folders = std::fs::read_dir("examples/real").unwrap().map(|folder| folder.unwrap().path());
    assert_eq!(run_gauntlet(&folders.collect::<Vec<_>>(), On::Gpu), 18);
}

#[test]
#[ignore = "needs a GPU with 24 GiB free"]
fn the_real_workloads_get_a_wide_probe_and_a_graph() {
    let eval = |name: &str, kernel: &str| {
        let folder = common::repo(&format!("examples/real/{name}"));
        Sandbox::new().kopt(&format!("eval --workload '{folder}' '{folder}/{kernel}.cu' --json")).json()
    };
    let narrow = eval("strided", "reject-on-gpu/narrow_index");
    assert!(narrow["reason"].as_str().unwrap().contains("needs 64-bit indices"), "{narrow}");
    let short = &eval("gemv-4bit", "accept/repacked")["cases"][1];
    assert!(
        short["timing"] == "graph" && short["prepare_ms"].is_f64() && short["latency_ms"].is_f64(),
        "{short}"
    );
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn a_correct_kernel_gets_every_check_and_a_time() {
    let result = Sandbox::with_workload()
        .eval(&scale_kernel(&format!("if (i == 0) printf(\"{{}}\\n\"); {RIGHT}")), "");
    assert_verdict(&result, "correct", "");
    for check in [
        "compile",
        "cases",
        "timing",
        "shape_probes",
        "value_probes",
        "memory_probes",
        "memcheck",
        "racecheck",
    ] {
        assert_eq!(status(&result, check), "passed", "{check}: {result}");
    }
    assert_eq!((&result["emulated"], &result["cases"][1]["timed_launches"]), (&false.into(), &100.into()));
    let (mean, case) =
        (result["geometric_mean_ms"].as_f64().unwrap(), result["cases"][1]["latency_ms"].as_f64().unwrap());
    assert!(mean > 0.0 && (mean / case - 1.0).abs() < 1e-9);
}

#[test]
#[ignore = "needs a GPU"]
fn a_short_case_is_warned_of() {
    let result = Sandbox::with_workload().eval(&scale_kernel(RIGHT), "");
    assert!(result["warnings"].to_string().contains("too short to time"), "{result}");
}

#[test]
#[ignore = "needs a Hopper GPU or later"]
fn tensor_maps_clusters_and_cooperative_launches() {
    let sandbox = Sandbox::with_workload();
    for name in ["tensor_map", "cluster", "cooperative"] {
        assert_verdict(&sandbox.eval(&fixture(name), ""), "correct", "");
    }
    assert_verdict(
        &sandbox.eval(&fixture("tensor_map").replace("cols * 4", "cols * 8"), ""),
        "compile_error",
        "spans",
    );
    assert_verdict(
        &sandbox.eval(&fixture("cooperative").replace("SM_COUNT,", "SM_COUNT * 99,"), ""),
        "compile_error",
        "refused",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn limits_and_hidden_state_are_explained() {
    let sandbox = Sandbox::with_workload();
    let table = "__device__ const int table[4] = {1, 1, 1, 2};\n";
    let cases = [
        (format!("{table}{}", scale_kernel("y[i] = a * x[i] * table[i % 3];")), "correct", ""),
        (format!("{table}{}", scale_kernel("const_cast<volatile int*>(table)[3 + (a == 0)] = i; y[i] = a * x[i] * table[i % 3];")), "wrong", "no state survives"),
        (scale_kernel(RIGHT).replace("void scale", "void __launch_bounds__(64) scale"), "compile_error", "allow 64"),
        (scale_kernel("__shared__ float s[128]; s[threadIdx.x] = x[i]; y[i] = a * ((volatile float*)s)[threadIdx.x];").replace("128>>>", "128, MAX_SHARED>>>"), "compile_error", "512 static"),
        (scale_kernel("y[i] = a * reinterpret_cast<const float2*>(x + i)->x + 0 * reinterpret_cast<const float2*>(x + i)->y;"), "crashed", "not aligned"),
    ];
    for (source, verdict, hint) in cases {
        assert_verdict(&sandbox.eval(&source, ""), verdict, hint);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_loop_outlives_a_crash_and_a_hang_and_its_winner_verifies() {
    let kernels = ["*reinterpret_cast<volatile float*>(size_t(rows < 0)) = 1;", SPIN, RIGHT];
    let server = Server::replying(kernels.map(|body| fenced("scripted", &scale_kernel(body))).into());
    let sandbox = Sandbox::with_workload();
    let summary = sandbox
        .kopt(&format!(
            "--workload w --base-url {} --max-iterations 1 --tune-seconds 0 --timeout 1 --require-speedup 2 --json",
            server.url
        ))
        .exits(0)
        .json();
    let verdicts: Vec<&str> = summary["candidate_changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| change["verdict"].as_str().unwrap())
        .collect();
    assert_eq!(verdicts, ["correct", "crashed", "timeout", "correct"]);
    let (speedup, interval) =
        (summary["speedup_vs_initial"].as_f64().unwrap(), &summary["speedup_vs_initial_interval"]);
    assert!(interval[0].as_f64().unwrap() <= speedup && speedup <= interval[1].as_f64().unwrap());

    sandbox.kopt("verify results/run-001 --min-ratio 0.5").exits(0).says("Verified");
    sandbox.write("results/run-001/best.cu", sandbox.read("w/initial.cu"));
    sandbox.kopt("verify results/run-001 --min-ratio 0.5").exits(1).says("Regression");
    sandbox.kopt("resume results/run-001 --require-speedup 1000").exits(1).says("short of the required");
}

#[test]
#[ignore = "needs a GPU"]
fn a_probe_that_crashes_the_reference_is_dropped() {
    let sandbox = Sandbox::with_workload();
    sandbox.edit("w/reference.cu", "    for (", "    if (rows == 1 && cols == 1) __trap();\n    for (");
    let result = sandbox.eval(&scale_kernel(RIGHT), "");
    assert_verdict(&result, "correct", "");
    assert!(result["dropped_probes"].to_string().contains("rows=1, cols=1"), "{result}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_case_past_the_cards_memory_is_refused() {
    let sandbox = Sandbox::with_workload();
    sandbox.edit(
        "w/input_cases.json",
        r#""shape": ["rows", "cols"], "fill""#,
        r#""shape": ["rows", "cols", 4000000], "fill""#,
    );
    sandbox.kopt("eval --workload w w/initial.cu").exits(2).says("use smaller cases");
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_moves_from_the_emulator_to_a_card() {
    let sandbox = Sandbox::with_workload();
    let server = Server::replying(vec![fenced("scripted", &scale_kernel(RIGHT))]);
    sandbox
        .kopt(&format!(
            "--workload w --base-url {} --max-iterations 1 --tune-seconds 0 --device cpu",
            server.url
        ))
        .exits(0);
    let summary = sandbox.kopt("resume results/run-001 --device 0 --json").exits(0).json();
    assert_eq!((&summary["emulated"], &summary["best_iteration"]), (&false.into(), &1.into()));
    let history = sandbox.json("results/run-001/history.json");
    assert!(
        history
            .as_array()
            .unwrap()
            .iter()
            .all(|entry| entry["geometric_mean_ms"].is_f64() && entry["memory_cost"].is_null())
    );
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn a_timed_winner_keeps_its_figures_on_another_card() {
    let sandbox = Sandbox::new();
    sandbox.copy("results/row-norm-h200".as_ref(), "run");
    let winner = fold_header(&sandbox.read("run/best.cu"));
    let summary = sandbox.kopt("resume run --tune-seconds 0 --max-iterations 5 --json").exits(75).json();
    assert!(summary["headline"]["speedup"].as_f64().unwrap() > 1.3, "{summary}");
    let history = sandbox.json("run/history.json");
    let best = &history[summary["best_candidate"].as_u64().unwrap() as usize];
    let is_kept =
        fold_header(&sandbox.read("run/best.cu")) == winner && sandbox.path("run/sweep.csv").exists();
    assert!(is_kept || best["challenge"]["speedup"].as_f64().unwrap() > 1.0);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn a_stored_gemm_that_splits_float32_into_halves_falls_and_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/gemm-format-1".as_ref(), "run");
    let winner = sandbox.read("run/candidate-5.cu");
    let summary = sandbox.kopt("resume run --tune-seconds 0 --json").exits(0).json();
    assert!(
        summary["warnings"].to_string().contains("kept as candidate-5.cu, fails today's checks"),
        "{summary}"
    );
    assert_eq!(sandbox.read("run/candidate-5.cu"), winner);
    assert!(!sandbox.read("run/best.cu").contains("__half"), "{summary}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_winner_that_fails_on_a_new_card_is_not_replaced() {
    let sandbox = Sandbox::with_workload();
    sandbox.kopt("--workload w --provider none --tune-seconds 0").exits(0);
    // The run now seems to be from another card, where its winner was right.
    let (file, id) =
        ("results/run-001/journal.jsonl", sandbox.json("results/run-001/device.json")["id"].clone());
    sandbox.edit(file, id.as_str().unwrap(), "another");
    let wrong = scale_kernel("y[i] = x[i];");
    let hash = |text: &str| kopt_harness::support::blob::hash(text.as_bytes());
    sandbox.write(&format!("results/run-001/blobs/{}", hash(&wrong)), &wrong);
    sandbox.edit(file, &hash(&sandbox.read("w/initial.cu")), &hash(&wrong));
    let journal = sandbox.read(file);
    sandbox.kopt("resume results/run-001").exits(1).says("fails on this card, so the run stays as it was");
    assert_eq!(sandbox.read(file), journal);
}

/// One thread a row is far slower than one an element. 4096 threads cannot launch, `FAULT` 1 crashes,
/// 2 hangs, and 3 is the fastest but is wrong where there is just one row.
fn tunable() -> String {
    format!(
        "// kopt: tune WIDE = 0, 1\n// kopt: tune THREADS = 128, 4096\n// kopt: tune FAULT = 0, 1, 2, 3 if WIDE\n\
         // kopt: launch scale<<<ceil_div(WIDE ? rows * cols : rows, THREADS), THREADS>>>(x, y, a, rows, cols)\n\
         __global__ void scale(const float* x, float* y, float a, int rows, int cols) {{\n\
             const int first = (blockIdx.x * THREADS + threadIdx.x) * (WIDE ? 1 : cols);\n\
             if (FAULT == 1) __trap();\n\
             if (FAULT == 2) {SPIN}\n\
             if (FAULT == 3 && rows == 1) return;\n\
             if (FAULT != 3) __nanosleep(10000);\n\
             for (int i = first; i < min(rows * cols, first + (WIDE ? 1 : cols)); ++i) y[i] = a * x[i];\n\
         }}\n"
    )
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn the_tuner_picks_the_fastest_configuration_that_passes_everything() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("k.cu", tunable());
    let summary =
        sandbox.kopt("tune --workload w k.cu --tune-seconds 100 --share 0.5 --json").exits(0).json();
    assert!(
        sandbox
            .read("results/run-001/best.cu")
            .contains("// kopt: pick WIDE = 1, THREADS = 128, FAULT = 0\n")
    );
    let tuning = &sandbox.json("results/run-001/history.json")[0]["tuning"];
    assert_eq!([&tuning["tried"], &tuning["unlaunchable"], &tuning["faulty"]], [10, 5, 3], "{tuning}");
    assert!(sandbox.read("results/run-001/parameters.svg").contains("picked"));
    assert!(summary["speedup_vs_initial"].as_f64().unwrap() > 2.0, "over the kernel as it was given");
    assert_eq!(summary["ledger"]["projection"]["amdahl_limit"], 2.0);
    assert!(summary["ledger"]["cases"][0]["upload_ms"].as_f64().unwrap() > 0.0);

    sandbox.kopt("verify results/run-001 --min-ratio 0.8").exits(0);
    let nvcc = std::process::Command::new("nvcc")
        .args(["-cubin", "results/run-001/best.cu"])
        .current_dir(sandbox.path(""))
        .output();
    common::Ran::from(nvcc.unwrap()).exits(0);
}

#[test]
#[ignore = "needs a GPU"]
fn the_model_is_told_what_the_sweep_showed_and_how_it_stands() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("w/initial.cu", tunable().replace("FAULT = 0, 1, 2, 3", "FAULT = 0"));
    sandbox.write("mine.cu", scale_kernel(RIGHT));
    sandbox.kopt("--workload w --baseline mine.cu --provider manual --max-registers 64").exits(75);
    let prompt = sandbox.read("results/run-001/pending/001-iteration-1.prompt.md");
    for told in [
        "Parameters that mattered: WIDE (",
        "the speed of the baseline",
        "launch latency ceiling",
        "a copy moves",
        "at most 64 registers",
    ] {
        assert!(prompt.contains(told), "no {told:?} in {prompt}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_users_limits_are_hard() {
    let sandbox = Sandbox::with_workload();
    let greedy = "float v[64]; for (int j = 0; j < 64; ++j) v[j] = ((volatile float*)x)[i]; __syncwarp(__activemask()); \
                  for (int j = 63; j >= 0; --j) ((volatile float*)y)[i] = a * v[j];";
    let bounded = scale_kernel(greedy).replace("void scale", "void __launch_bounds__(128, 1) scale");
    assert_verdict(&sandbox.eval(&bounded, "--max-registers 32"), "compile_error", "the user allows 32");
    let capped = sandbox.eval(&scale_kernel(greedy), "--max-registers 32");
    assert!(capped["cases"][0]["resources"]["scale"]["registers"].as_u64().unwrap() <= 32, "{capped}");
    let shared =
        scale_kernel("__shared__ volatile float s[128]; s[threadIdx.x] = x[i]; y[i] = a * s[threadIdx.x];");
    assert_verdict(&sandbox.eval(&shared, "--max-shared-bytes 500"), "compile_error", "the user allows 500");
}

#[test]
#[ignore = "needs a GPU and cuBLAS"]
fn cublas_is_a_baseline_only_where_it_computes_the_same() {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/gauntlet/matmul".as_ref(), "w");
    // With B stored transposed.
    sandbox.edit("w/input_cases.json", r#"["K", "N"]"#, r#"["N", "K"]"#);
    sandbox.edit("w/reference.cu", "size_t(k) * N + col", "size_t(col) * K + k");
    sandbox.edit("w/input_cases.json", "\"cases\"", "\"flops\": \"99999 * M * N * K\", \"cases\"");
    let result = sandbox.eval(&sandbox.read("w/reference.cu"), "--baseline cublas");
    assert!(result["cases"][1]["speedup_vs_vendor"].as_f64().unwrap() < 0.5, "{result}");
    assert!(
        result["warnings"].to_string().contains("under half of what the card needs"),
        "the flops are overstated: {result}"
    );

    sandbox.edit("w/input_cases.json", r#""purpose": "performance""#, r#""timing": "graph""#);
    let graphed = &sandbox.eval(&sandbox.read("w/reference.cu"), "--baseline cublas")["cases"][1];
    assert!(
        graphed["timing"] == "graph" && graphed["speedup_vs_vendor"].as_f64().unwrap() < 0.5,
        "{graphed}"
    );

    sandbox.edit("w/reference.cu", "float(sum)", "float(-sum)");
    let result = sandbox.eval(&scale_kernel(RIGHT), "--baseline cublas");
    assert!(result["warnings"].to_string().contains("the baseline is left out (wrong)"), "{result}");
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn the_built_in_kernels_are_correct() {
    for (name, kernel) in common::built_in_kernels() {
        Sandbox::new().kopt(&format!("eval --workload {name} '{}'", kernel.display())).exits(0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_building_blocks() {
    assert_verdict(&Sandbox::with_workload().eval(&fixture("blocks"), ""), "correct", "");
}

#[test]
#[ignore = "needs a GPU"]
fn the_portable_products() {
    assert_verdict(&Sandbox::with_workload().eval(&fixture("products"), ""), "correct", "");
}

/// Later cards have Turing's instructions too.
#[test]
#[ignore = "needs a GPU"]
fn the_code_for_turing() {
    let for_turing = |source: String| {
        let source = source.replace("ARCH >= 80", "0");
        common::edited(&source, &[("#include <kopt.cuh>", "#define KOPT_BEFORE_AMPERE\n#include <kopt.cuh>")])
    };
    for name in ["blocks", "products"] {
        assert_verdict(&Sandbox::with_workload().eval(&for_turing(fixture(name)), ""), "correct", "");
    }
    for (name, kernel) in common::built_in_kernels() {
        let source = std::fs::read_to_string(kernel).unwrap();
        if ["softmax", "sgemm", "conv", "gemm-fp8"].contains(&&*name) && !source.contains("ARCH == 90") {
            let sandbox = Sandbox::new();
            sandbox.write("kernel.cu", for_turing(source));
            sandbox.kopt(&format!("eval --workload {name} kernel.cu")).exits(0);
        }
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn hoppers_products() {
    for turns in ["IN_TURNS = 0", "IN_TURNS = 1"] {
        let source = fixture("products").replace("WGMMA = 0", "WGMMA = 1").replace("IN_TURNS = 0", turns);
        assert_verdict(&Sandbox::with_workload().eval(&source, ""), "correct", "");
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn hoppers_building_blocks() {
    assert_verdict(&Sandbox::with_workload().eval(&fixture("hopper_blocks"), ""), "correct", "");
}
