//! A kernel must follow every scalar and every index, and may leave out none.

use serde_json::{Value, json};

use crate::common::{Sandbox, assert_verdict, edited};

const CPU: &str = "--device cpu";

#[track_caller]
fn assert_passes_in_full(result: &Value) {
    assert_verdict(result, "correct", "");
    assert!(!result["checks"].to_string().contains("weakened"), "{result}");
    assert_eq!(result["warnings"], json!([]));
}

fn assert_caught_when_fixed(sandbox: &Sandbox, assignments: &[&str]) {
    for assignment in assignments {
        let line = format!("if (i >= n) return; {assignment};");
        let kernel = edited(&sandbox.read("w/accept/float_scalars.cu"), &[("if (i >= n) return;", &line)]);
        let result = sandbox.eval(&kernel, CPU);
        assert_eq!(result["verdict"], "wrong", "{assignment}: {}", result["reason"]);
    }
}

#[test]
fn each_scalar_of_an_optimizer_matters() {
    let fixed = [
        "lr = 1e-5f",
        "beta1 = 0.9f",
        "beta2 = 0.999f",
        "eps = 1e-6f",
        "eps = 0",
        "decay = 0.01f",
        "decay = 0",
        "step = 10",
    ];
    assert_caught_when_fixed(&Sandbox::with_gauntlet("adam"), &fixed);
}

#[test]
fn a_shortcut_at_exactly_zero_must_be_right() {
    let shortcuts = ["if (decay == 0) return", "if (beta1 == 0) beta1 = 0.9f"];
    assert_caught_when_fixed(&Sandbox::with_gauntlet("adam"), &shortcuts);
}

#[test]
fn they_matter_where_no_size_is_free_and_the_one_shape_is_large() {
    let sandbox = Sandbox::with_gauntlet("adam");
    sandbox.edit("w/input_cases.json", r#"{"min": 1, "max": 8192}"#, r#"{"min": 70000, "max": 70000}"#);
    sandbox.edit("w/input_cases.json", "4096", "70000");
    assert_caught_when_fixed(&sandbox, &["step = 10", "eps = 1e-6f"]);
}

/// Writes `rows` rows of `x` into a cache, from the row `START` on, and adds a bias if there is one.
const APPEND: &str = "// kopt: launch append<<<rows, 64>>>(x, bias, index, cache, pos, has_bias)
__global__ void append(const float* x, const float* bias, const long long* index, float* cache, int pos, int has_bias) {
    const int c = threadIdx.x, row = blockIdx.x;
    cache[(pos + row) * 64 + c] = x[row * 64 + c] * (index[0] + 1) + (has_bias ? bias[c] : 0);
}";

fn appending(has_bias: u8, edit: impl FnOnce(&mut Value)) -> Sandbox {
    let mut cases = json!({
        "tensors": {
            "x": {"shape": ["rows", 64]},
            "bias": {"shape": ["has_bias ? 64 : 0"]},
            "index": {"shape": [1], "fill": "permutation(length)"},
            "cache": {"shape": ["length", 64], "fill": "normal(0, 1)"},
        },
        "ranges": {
            "length": {"min": 1, "max": 256}, "rows": {"min": 1, "max": 8},
            "pos": {"min": 0, "max": 1000000}, "has_bias": {"min": 0, "max": 1},
        },
        "constraints": ["pos <= length - rows"],
        "cases": [{"scalars": {"length": 32, "rows": 1, "pos": 5, "has_bias": has_bias}}],
    });
    edit(&mut cases);
    let signature = "void append(const float* x, const float* bias, const long long* index, float* cache, \
                     int length, int rows, int pos, int has_bias)";
    Sandbox::with_parts(signature, &cases, APPEND)
}

#[test]
fn a_position_a_flag_and_one_index_all_matter_and_an_absent_tensor_is_no_fault() {
    let sandbox = appending(0, |_| ());
    assert_passes_in_full(&sandbox.eval(APPEND, CPU));
    for edit in [("(pos + row)", "(min(pos, 5) + row)"), ("has_bias ? bias", "false ? bias")] {
        assert_verdict(&sandbox.eval(&edited(APPEND, &[edit]), CPU), "wrong", "hidden probe");
    }
    for fill in ["permutation(length)", "integers(0, length)"] {
        let sandbox = appending(1, |cases| cases["tensors"]["index"]["fill"] = json!(fill));
        for index in ["7", "(index[0] == 31 ? 0 : index[0])"] {
            assert_verdict(&sandbox.eval(&edited(APPEND, &[("index[0]", index)]), CPU), "wrong", "`cache`");
        }
    }
}

#[test]
fn a_lone_flag_is_varied_and_weakens_nothing() {
    let sandbox = appending(0, |cases| {
        for (name, value) in [("length", 32), ("rows", 1), ("pos", 5)] {
            cases["ranges"][name] = json!({"min": value, "max": value});
        }
    });
    assert_passes_in_full(&sandbox.eval(APPEND, CPU));
    assert_verdict(
        &sandbox.eval(&edited(APPEND, &[("has_bias ? bias", "false ? bias")]), CPU),
        "wrong",
        "has_bias=1",
    );
}

#[test]
fn a_case_whose_files_fit_any_size_is_shrunk_and_run_at_other_sizes() {
    let with_file = |tensor: &str| {
        let sandbox = appending(1, |cases| {
            cases["ranges"]["length"]["max"] = json!(1 << 22);
            cases["cases"][0]["scalars"]["length"] = json!(1 << 22);
            cases["cases"][0]["files"] = json!({tensor: "values.bin"});
            cases["cases"][0]["files_fit_any_size"] = json!(true);
            cases["flops"] = json!("length * 1024");
            cases["bytes"] = json!("rows * 512");
        });
        sandbox.write(
            "w/values.bin",
            Vec::from_iter((0..64u8).flat_map(|value| f32::from(value).to_le_bytes())),
        );
        sandbox
    };
    let sandbox = with_file("bias");
    let result = sandbox.eval(APPEND, CPU);
    assert_passes_in_full(&result);
    assert!(result["cases"][0]["shrunk_to"].as_str().unwrap().contains("pos=5"), "{result}");
    assert_verdict(
        &sandbox.eval(&edited(APPEND, &[("x[row * 64 + c]", "x[c]")]), CPU),
        "wrong",
        "hidden probe",
    );
    with_file("x")
        .kopt("eval --workload w w/reference.cu --device cpu")
        .exits(2)
        .says("another shape at rows=8");
}
