//! Races that a card shows only when its blocks and warps are delayed, and kernels that delays must not harm.

use serde_json::Value;

use crate::common::{Sandbox, assert_verdict, repo, scale_kernel};

fn eval(workload: &str, kernel: &str, seed: u32) -> Value {
    let folder = repo(&format!("tests/gauntlet/{workload}"));
    Sandbox::new()
        .kopt(&format!("eval --workload '{folder}' '{folder}/{kernel}.cu' --json --seed {seed}"))
        .json()
}

#[track_caller]
fn assert_correct_with_delays(result: &Value) {
    assert_verdict(result, "correct", "");
    assert!(result["checks"].to_string().contains("runs with blocks and warps delayed"), "{result}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_race_fails_under_every_seed() {
    for seed in 1..=10 {
        assert_verdict(&eval("split_k", "reject/first_block_clears", seed), "wrong", "");
    }
    for kernel in ["reject/first_warp_clears", "reject/last_slice_sums"] {
        assert_verdict(&eval("split_k", kernel, 1), "wrong", "");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn blocks_that_wait_for_each_other_survive_the_delays() {
    for kernel in ["accept/clears_first", "accept/last_block_sums", "accept/takes_turns"] {
        assert_correct_with_delays(&eval("split_k", kernel, 1));
    }
    assert_correct_with_delays(&eval("scan", "accept/looks_back", 1));
}

#[test]
#[ignore = "needs a Hopper GPU or later"]
fn clusters_and_cooperative_launches_survive_the_delays() {
    for name in ["cluster", "cooperative", "tensor_map"] {
        assert_correct_with_delays(&Sandbox::with_workload().eval(&crate::fixture(name), ""));
    }
}

/// The lanes run in step in practice, so only the sanitizer's warning gives the kernel away.
#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn a_missing_syncwarp_fails() {
    let swap = "__shared__ volatile float s[128]; s[threadIdx.x] = x[i]; \
                const float other = s[threadIdx.x ^ 1]; y[i] = a * s[threadIdx.x]; s[threadIdx.x] = other;";
    assert_verdict(&Sandbox::with_workload().eval(&scale_kernel(swap), ""), "wrong", "Race reported");
}
