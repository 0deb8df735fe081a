//! Triton files on a card. The `python3` on `PATH` must have Triton.

use serde_json::Value;

use crate::common::gauntlet::{On, run_ports};
use crate::common::{RIGHT_IN_TRITON, Sandbox, assert_verdict, edited, triton_scale};
use crate::status;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("tests/fixtures/gpu/{name}.py")).unwrap()
}

fn launches(result: &Value, case: usize) -> &[Value] {
    result["cases"][case]["plan"]["launches"].as_array().unwrap()
}

#[test]
#[ignore = "needs a GPU and Triton"]
fn the_gauntlet() {
    assert_eq!(run_ports(On::Gpu), 37);
}

#[test]
#[ignore = "needs a Hopper GPU or later, and Triton"]
fn descriptors_from_the_plan_and_from_the_kernel() {
    let sandbox = Sandbox::with_workload();
    for name in ["host_descriptor", "device_descriptor"] {
        let result = sandbox.eval(&fixture(name), "");
        assert_verdict(&result, "correct", "");
        assert_eq!([0, 1].map(|case| &launches(&result, case)[0]["kernel"]), ["plain", "tiled"]);
        let moved = edited(&fixture(name), &[("xs.load([row, col])", "xs.load([row + 1, col])")]);
        assert_verdict(&sandbox.eval(&moved, ""), "wrong", "");
    }
}

#[test]
#[ignore = "needs a GPU, compute-sanitizer and Triton"]
fn several_launches_run_in_order_and_get_every_check() {
    let result = Sandbox::with_workload().eval(&fixture("three_launches"), "");
    assert_verdict(&result, "correct", "");
    assert_eq!(launches(&result, 1).len(), 3);
    for check in ["timing", "shape_probes", "value_probes", "memory_probes", "memcheck", "racecheck"] {
        assert_eq!(status(&result, check), "passed", "{check}: {result}");
    }
}

/// The default is slow by far, and the one with the least work is wrong.
#[test]
#[ignore = "needs a GPU and Triton"]
fn the_tuner_picks_the_fastest_configuration_that_is_right() {
    let body = format!("for _ in range(REPEATS):\n        {RIGHT_IN_TRITON}\n        tl.debug_barrier()");
    let edits = [("rows * cols)\n", "rows * cols, REPEATS)\n"), ("a, n)", "a, n, REPEATS: tl.constexpr)")];
    let tunes = "# kopt: tune REPEATS = 200, 0, 1\n# kopt: tune NUM_WARPS = 4, 8\n";
    let sandbox = Sandbox::with_workload();
    sandbox.write("k.py", tunes.to_owned() + &edited(&triton_scale(&body), &edits));
    sandbox.kopt("tune --workload w k.py --tune-seconds 30").exits(0);

    let findings = &sandbox.json("results/run-001/history.json")[0]["tuning"];
    let counts = [&findings["tried"], &findings["faulty"], &findings["cases"][0]["picked"]["REPEATS"]];
    assert_eq!(counts, [6, 2, 1], "{findings}");
    assert!(sandbox.read("results/run-001/best.py").contains("# kopt: pick REPEATS = 1, NUM_WARPS = "));
    sandbox.kopt("verify results/run-001 --min-ratio 0.5").exits(0).says("Verified");
}
