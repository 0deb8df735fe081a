//! Speedups that hold: on other data, and against PyTorch.

use serde_json::{Value, json};

use crate::common::server::{Server, fenced};
use crate::common::{RIGHT, Sandbox, assert_verdict, scale_kernel};

const OPERATION: &str = "import torch

def op(x):
    return (x * 2 + 1) * 3

def get_inputs():
    return [torch.randn(4096, 4096)]
";
const FUSED: &str = "// kopt: launch op<<<4096 * 4, 256>>>(x, out)
__global__ void op(const float* x, float* out) {
    const int first = blockIdx.x * 1024 + threadIdx.x;
    float held[4];
    for (int j = 0; j < 4; ++j) held[j] = x[first + 256 * j];
    for (int j = 0; j < 4; ++j) out[first + 256 * j] = (held[j] * 2 + 1) * 3;
}
";

/// One case of values from 0 to 1, and no ranges.
fn workload(fixed_values: bool) -> Sandbox {
    let sandbox = Sandbox::with_workload();
    let cases = json!({
        "tensors": {"x": {"shape": ["rows", "cols"], "fill": "uniform(0, 1)"}, "y": {"shape": ["rows", "cols"]}},
        "fixed_values": fixed_values,
        "cases": [{"scalars": {"a": 1.5, "rows": 2048, "cols": 2048}}],
    });
    sandbox.write("w/input_cases.json", cases.to_string());
    sandbox
}

/// Right everywhere, but a thread waits 100,000 cycles where `condition` holds.
fn slow_where(condition: &str) -> String {
    scale_kernel(&format!(
        "if ({condition}) for (const long long start = clock64(); clock64() - start < 100000;) {{}} {RIGHT}"
    ))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_is_slow_on_other_data_gets_the_slow_score() {
    let sandbox = workload(false);
    for (condition, variations) in [("x[i] < 0", &["negated", "centred"][..]), ("x[i] > 2", &["scaled_up"])] {
        let result = sandbox.eval(&slow_where(condition), "");
        assert_verdict(&result, "correct", "");
        let slowdown = &result["cases"][0]["slowdown"];
        assert!(variations.iter().any(|name| slowdown["data"]["variation"] == *name), "{result}");
        assert!(number(&result["geometric_mean_ms"]) > 5.0 * number(&slowdown["listed_ms"]), "{result}");
        assert!(result["warnings"].to_string().contains("that time is its score"), "{result}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_steady_kernel_and_fixed_values_keep_the_listed_score() {
    let steady = workload(false).eval(&scale_kernel(RIGHT), "");
    let fixed = workload(true).eval(&slow_where("x[i] < 0"), "");
    for (result, note) in [(&steady, "also on 5 sets of other data"), (&fixed, "values are fixed")] {
        assert!(
            result["cases"][0]["slowdown"].is_null() && result["checks"].to_string().contains(note),
            "{result}"
        );
    }
    assert!(number(&fixed["geometric_mean_ms"]) < 2.0 * number(&steady["geometric_mean_ms"]), "{fixed}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_model_is_told_why_and_the_final_speedup_is_over_the_slow_time() {
    let sandbox = workload(false);
    sandbox.write("w/initial.cu", slow_where("x[i] > 2"));
    let server = Server::replying(vec![fenced("steady", &scale_kernel(RIGHT))]);
    let flags = "--max-iterations 1 --tune-seconds 0 --ceiling-percent 0 --json";
    let summary = sandbox.kopt(&format!("--workload w --base-url {} {flags}", server.url)).exits(0).json();
    assert!(summary["best_candidate"] == 1 && number(&summary["speedup_vs_initial"]) > 5.0, "{summary}");
    let prompt = sandbox.read("results/run-001/calls/001-iteration-1.prompt.md");
    assert!(
        prompt.contains("scaled up. The slower time is its score") && prompt.contains("Real inputs vary"),
        "{prompt}"
    );
    assert!(sandbox.read("results/run-001/report.html").contains("The slower time is its score"));
}

/// Eager PyTorch passes over the tensor three times, and `torch.compile` once, as the kernel does.
#[test]
#[ignore = "needs a GPU, and python3 with PyTorch"]
fn a_pytorch_baseline_is_timed_in_turns() {
    let sandbox = Sandbox::new();
    sandbox.write("op.py", OPERATION);
    sandbox.write("k.cu", FUSED);
    let result = sandbox.kopt("eval --reference op.py --fix all k.cu --json").exits(0).json();
    let (speedup, interval) = (number(&result["speedup_vs_vendor"]), &result["speedup_vs_vendor_interval"]);
    let (low, high) = (number(&interval[0]), number(&interval[1]));
    assert!(low < speedup && speedup < high && high < 1.15 * low, "{result}");
    let torch = &result["torch"];
    let over_eager = number(&torch["eager_ms"][0]) / number(&result["geometric_mean_ms"]);
    let expected = if torch["compiled_ms"][0].is_null() { 2.0..4.0 } else { 0.7..1.4 };
    assert!(expected.contains(&speedup) && (2.0..4.0).contains(&over_eager), "{result}");
    assert_eq!((&torch["tf32"], &torch["cudnn_tf32"]), (&false.into(), &true.into()));
}

#[test]
#[ignore = "needs a GPU that is otherwise idle, and NVML that lists its processes"]
fn ceilings_are_kept_from_a_calm_card() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("k.cu", scale_kernel(RIGHT));
    let mut command = sandbox.command("eval --workload w k.cu --json");
    let ran =
        crate::common::Ran::from(command.env("KOPT_CACHE_DIR", sandbox.path("cache")).output().unwrap())
            .exits(0);
    let kept = std::fs::read_dir(sandbox.path("cache/ceilings")).into_iter().flatten();
    let texts = Vec::from_iter(kept.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()));
    match ran.stderr.contains("ceilings may be low") {
        true => assert_eq!(texts, [""; 0]),
        false => assert!(texts.len() == 1 && texts[0].contains("on_calm_card"), "{texts:?}"),
    }
}

#[test]
#[ignore = "needs a GPU, and python3 with a PyTorch that can use it"]
fn a_built_in_leads_with_its_ceiling_or_with_python_its_own_baseline() {
    let run = |flags: &str| {
        Sandbox::new().kopt(&format!("--workload rope --provider none --json {flags}")).exits(0).json()
    };
    let alone = run("");
    assert_eq!((&alone["headline"]["speedup"], &alone["attempt_count"]), (&Value::Null, &json!(1)));
    assert!((50.0..120.0).contains(&number(&alone["headline"]["percent_of_ceiling"])), "{alone}");

    let summary = run("--python python3");
    let over = summary["headline"]["over"].as_str().unwrap_or_else(|| panic!("{summary}"));
    assert!(["eager PyTorch", "torch.compile"].contains(&over), "{summary}");
    assert!(number(&summary["headline"]["speedup"]) > 0.8, "{summary}");
}

#[test]
#[ignore = "needs a GPU that is otherwise idle"]
fn runs_that_wait_their_turn_are_not_taken_for_another_process() {
    let run = || Sandbox::new().kopt("--workload reduce --provider none").exits(0).stderr;
    let said = std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(run)).map(|run| run.join().unwrap()));
    let said = said.concat();
    assert!(said.contains("in line") && !said.contains("another process"), "{said}");
}

/// cuDNN takes TF32 for the wide convolution, and float32 for the depthwise one.
#[test]
#[ignore = "needs a GPU and PyTorch"]
fn the_model_is_told_whether_to_round_as_pytorch_does() {
    for (groups, advice) in [(1, "so make the same errors"), (64, "So aim at the exact answer")] {
        let sandbox = Sandbox::new();
        let problem = format!(
            "import torch\n\ndef op(x, w):\n    return torch.conv2d(x, w, groups={groups})\n\n\
             def get_inputs():\n    return [torch.rand(8, 64, 64, 64), torch.randn(64, {}, 3, 3) / 40]\n",
            64 / groups
        );
        sandbox.write("op.py", problem);
        sandbox.kopt("--reference op.py --fix all --allclose 1e-4 --provider manual").exits(75);
        let prompt = sandbox.read("results/run-001/pending/001-iteration-0.prompt.md");
        assert!(prompt.contains("PyTorch's own worst error takes") && prompt.contains(advice), "{prompt}");
    }
}
