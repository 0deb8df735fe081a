//! What `kopt eval` makes of bad workloads and bad kernels, and how it says so. All on the emulator.

use crate::common::{self, RIGHT, Ran, Sandbox, assert_verdict, scale_kernel};
use serde_json::{Value, json};

const CPU: &str = "--device cpu";
const TF32: &str = "y[i] = a * __uint_as_float((__float_as_uint(x[i]) + 0x1000) & ~0x1fff);";

/// The `scale` workload with small cases, after `change` to its `input_cases.json`.
fn workload(change: impl FnOnce(&mut Value)) -> Sandbox {
    let sandbox = Sandbox::with_workload();
    let mut cases = sandbox.json("w/input_cases.json");
    cases["ranges"] = json!({"rows": {"min": 1, "max": 16}, "cols": {"min": 1, "max": 64}});
    cases["cases"][1]["scalars"] = json!({"a": 1.5, "rows": 8, "cols": 64});
    change(&mut cases);
    sandbox.write("w/input_cases.json", cases.to_string());
    sandbox
}

fn with_reference(body: &str) -> Sandbox {
    let sandbox = workload(|_| {});
    sandbox.write("w/reference.cu", scale_kernel(body));
    sandbox
}

fn eval(sandbox: &Sandbox, body: &str) -> Value {
    sandbox.eval(&scale_kernel(body), CPU)
}

fn eval_right_kernel(sandbox: &Sandbox) -> Ran {
    sandbox.write("k.cu", scale_kernel(RIGHT));
    sandbox.kopt("eval --workload w k.cu --device cpu")
}

#[test]
fn a_reference_that_does_no_work_is_refused() {
    let cases = [
        ("if (i != 40) y[i] = a * x[i];", "never writes y[1, 7]"),
        ("y[i] = a * i;", "ignores its input `x`"),
        ("y[i] = 0.0f * x[i];", "gives only zeros"),
    ];
    for (body, hint) in cases {
        eval_right_kernel(&with_reference(body)).exits(2).says(hint);
    }
}

#[test]
fn default_tolerances_that_a_constant_passes_are_refused() {
    let sandbox = workload(|cases| cases["tensors"]["x"]["fill"] = json!("normal(1000, 0.001)"));
    eval_right_kernel(&sandbox).exits(2).says("a constant would pass");
}

#[test]
fn the_users_own_loose_tolerances_only_warn() {
    let cases = [
        ("normal(0, 1)", "atol", 100.0, "zeros would pass"),
        ("uniform(10, 11)", "atol", 2.0, "a constant would pass"),
        ("normal(0, 1)", "rtol", 0.4, "a copy of the input `x` would pass"),
    ];
    for (fill, key, bound, hint) in cases {
        let sandbox = workload(|cases| {
            cases["tensors"]["x"]["fill"] = json!(fill);
            cases["tensors"]["y"][key] = json!(bound);
        });
        eval_right_kernel(&sandbox).exits(0).says(hint);
    }
}

#[test]
fn tf32_passes_only_when_the_user_allows_it() {
    let strict = workload(|_| {});
    assert_verdict(&eval(&strict, TF32), "wrong", "lost precision");
    assert_verdict(&strict.eval(&scale_kernel(TF32), "--device cpu --precision tf32"), "correct", "");
    let loose = workload(|cases| cases["tensors"]["y"]["rtol"] = json!(1e-3));
    assert_verdict(&eval(&loose, TF32), "correct", "");
}

#[test]
fn a_mismatch_says_where_and_how() {
    let sandbox = with_reference("y[i] = i < 165 ? float(i) : a * x[i];");
    let cases: [(&str, &[&str]); 2] = [
        (
            "y[i] = i % cols < 31 ? i : i * i;",
            &[
                "10 of 165 elements of `y` are wrong",
                "First: y[0, 31] is 961, wanted 31",
                "Worst: y[4, 32] is 26896, wanted 164",
                "the last 2 of 33 columns",
            ],
        ),
        ("if (i < 4 * cols) y[i] = i;", &["33 of 165", "the last 1 of 5 rows", "All were never written"]),
    ];
    for (body, hints) in cases {
        let result = eval(&sandbox, body);
        hints.iter().for_each(|hint| assert_verdict(&result, "wrong", hint));
    }
}

#[test]
fn a_float64_mismatch_shows_the_digits_that_differ() {
    let sandbox = with_reference("y[i] = i ? a * x[i] : 1.25;");
    let widen = |text: String| text.replace("float*", "double*");
    for name in ["w/config.json", "w/reference.cu"] {
        sandbox.write(name, widen(sandbox.read(name)));
    }
    let result = sandbox.eval(&widen(scale_kernel("y[i] = i ? a * x[i] : 1.25000001;")), CPU);
    assert_verdict(&result, "wrong", "is 1.250000010000000, wanted 1.250000000000000");
}

#[test]
fn arguments_must_match_the_parameters() {
    let sandbox = workload(|_| {});
    let cases = [
        ("(x, y, a, rows)", "takes 5 arguments, but the launch line gives 4"),
        (
            "(x, a, y, rows, cols)",
            "argument 2 of `scale`: it is the number 1.5, but the parameter is a pointer",
        ),
    ];
    for (arguments, hint) in cases {
        let source = scale_kernel(RIGHT).replace("(x, y, a, rows, cols)", arguments);
        assert_verdict(&sandbox.eval(&source, CPU), "compile_error", hint);
    }
}

#[test]
fn probes_that_the_reference_cannot_answer_are_dropped_and_reported() {
    let sandbox = with_reference(
        "y[i] = a * x[i];
         if (x[i] > 600.0f) y[i] *= 1e38f;
         if (i == 0 && x[0] == 1.0f) y[-1] = 0.0f;
         for (volatile double n = 0; i == 0 && x[0] == 0.0f && n < 1e9; n = (3 * n + 3) / 3) {}",
    );
    let result = sandbox.eval(&scale_kernel(RIGHT), "--device cpu --timeout 2 --seed 1");
    assert_verdict(&result, "correct", "");
    let dropped = result["dropped_probes"].as_array().unwrap();
    let cases = [
        ("scaled by 300", "NaN or infinity"),
        ("set to 1", "the reference fails"),
        ("set to 0", "still running"),
    ];
    for (probe, reason) in cases {
        let holds = |found: &Value, key: &str, text: &str| found[key].as_str().unwrap().contains(text);
        assert!(
            dropped.iter().any(|found| holds(found, "probe", probe) && holds(found, "reason", reason)),
            "{probe}: {dropped:#?}"
        );
    }
}

#[test]
fn a_tensor_can_opt_out_of_value_probes_but_the_scalars_still_vary() {
    let clamps = "y[i] = a * fminf(x[i], 50.0f);";
    assert_verdict(&eval(&workload(|_| {}), clamps), "wrong", "hidden probe");
    let sandbox = workload(|cases| {
        ["x", "y"].into_iter().for_each(|name| cases["tensors"][name]["probe"] = json!(false));
    });
    assert_verdict(&eval(&sandbox, clamps), "correct", "");
    assert_verdict(&eval(&sandbox, "y[i] = 1.5f * x[i];"), "wrong", "hidden probe");
}

#[test]
fn only_a_failed_value_probe_says_how_to_narrow_the_inputs() {
    let sandbox = workload(|_| {});
    for (body, hinted) in [("y[i] = a * fminf(x[i], 50.0f);", true), ("y[i] = a + x[i];", false)] {
        sandbox.write("k.cu", scale_kernel(body));
        let said = sandbox.kopt("eval --workload w k.cu --device cpu").exits(1).stdout;
        assert_eq!(said.contains(r#"`"probe": false`"#), hinted, "{said}");
    }
}

#[test]
fn float_scalars_stay_in_their_range_and_go_both_ways() {
    let sandbox = workload(|cases| cases["ranges"]["a"] = json!({"min": 1.25, "max": 3.0}));
    let clamped =
        |lo: f32, hi: f32| eval(&sandbox, &format!("y[i] = fminf(fmaxf(a, {lo}f), {hi:.1}f) * x[i];"));
    assert_verdict(&clamped(1.25, 3.0), "correct", "");
    assert_verdict(&clamped(1.5, 3.0), "wrong", "hidden probe");
    assert_verdict(&clamped(1.25, 2.0), "wrong", "hidden probe");
}

#[test]
fn a_float_scalar_with_no_range_only_moves_toward_zero() {
    assert_verdict(&eval(&workload(|_| {}), "y[i] = fminf(fabsf(a), 1.5f) * x[i];"), "correct", "");
}

#[test]
fn probes_count_as_passed_only_if_some_ran() {
    for (has_ranges, status) in [(true, "passed"), (false, "skipped")] {
        let sandbox = workload(|cases| {
            cases.as_object_mut().unwrap().retain(|field, _| has_ranges || field != "ranges");
        });
        let result = eval(&sandbox, RIGHT);
        let shapes =
            result["checks"].as_array().unwrap().iter().find(|record| record["check"] == "shape_probes");
        assert_eq!(shapes.unwrap()["status"], status);
    }
}

#[test]
fn the_other_sizes_shrink_so_that_each_ranges_end_is_tried() {
    let range = json!({"min": 1, "max": 20000});
    let sandbox = workload(|cases| cases["ranges"] = json!({"rows": range, "cols": range}));
    let source = scale_kernel(&format!("if (cols < 20000) {RIGHT}"));
    assert_verdict(&sandbox.eval(&source, &format!("{CPU} --seed 1")), "wrong", "cols=20000");
}

#[test]
fn garbage_shows_through_fmaxf_and_fminf() {
    let sandbox = workload(|_| {});
    for body in [
        "y[i] = fminf(y[i], a * x[i]);",
        "__shared__ volatile float s[128]; y[i] = fmaxf(s[threadIdx.x], a * x[i]);",
    ] {
        assert_verdict(&eval(&sandbox, body), "wrong", "other garbage");
    }
}

#[test]
fn a_seed_repeats_a_result() {
    let (sandbox, source) = (workload(|_| {}), scale_kernel("y[i] = x[i];"));
    sandbox.write("k.cu", &source);
    let with_fresh_seed = || sandbox.kopt(&format!("eval --workload w k.cu --json {CPU}")).exits(1).json();
    let first = with_fresh_seed();
    let again = sandbox.eval(&source, &format!("{CPU} --seed {}", first["seed"]));
    assert_eq!(common::timeless(again), common::timeless(first.clone()));
    assert_ne!(with_fresh_seed()["reason"], first["reason"]);
}

#[test]
fn a_shrunk_case_says_so() {
    let sandbox = workload(|cases| {
        cases["ranges"] = json!({"rows": {"min": 1, "max": 16384}, "cols": {"min": 1, "max": 16384}});
        cases["cases"][1]["scalars"] = json!({"a": 1.5, "rows": 16384, "cols": 16384});
    });
    let result = eval(&sandbox, "y[i] = rows > 100 ? x[i] : a * x[i];");
    assert_verdict(&result, "wrong", "cols=16384), shrunk to ");
}

#[test]
fn inline_ptx_is_unsupported() {
    let body = r#"asm("mul.f32 %0, %1, %2;" : "=f"(y[i]) : "f"(a), "f"(x[i]));"#;
    assert_verdict(&eval(&workload(|_| {}), body), "unsupported", "PTX");
}

#[test]
fn the_building_blocks_for_hopper_are_unsupported() {
    for (body, name) in [
        ("using namespace kopt::products; Hopper<__half, 128, 128, 3>::run();", "`Hopper`"),
        ("kopt::wgmma_commit();", "`wgmma_commit`"),
        ("__shared__ kopt::Barrier full;", "`Barrier`"),
    ] {
        let source = format!("#include <kopt.cuh>\n{}", scale_kernel(body));
        assert_verdict(&workload(|_| {}).eval(&source, "--device cpu"), "unsupported", name);
    }
}

#[test]
fn a_kernel_that_hangs_times_out() {
    // The loop ends by itself, so that a broken time limit fails this test and does not hang it.
    let source = scale_kernel("for (volatile double n = 0; i == 0 && n < 1e9; n = (3 * n + 3) / 3) {}");
    let result = workload(|_| {}).eval(&source, "--device cpu --timeout 1");
    assert_verdict(&result, "timeout", "still running after 1 s");
}

#[test]
fn a_slow_compile_times_out() {
    // Each instance is evaluated afresh, and stays under the compiler's limit on operations.
    let slow = "template <int N> constexpr unsigned spin() {
            unsigned v = N;
            for (int i = 0; i < 200000; ++i) v = v * 1664525u + 1u;
            return v | 1;
        }\n";
    let uses: String = (0..400).map(|n| format!("static_assert(spin<{n}>() != 0, \"\");\n")).collect();
    let source = scale_kernel(RIGHT) + slow + &uses;
    let result = workload(|_| {}).eval(&source, "--device cpu --compile-timeout 10");
    assert_verdict(&result, "timeout", "--compile-timeout");
}
