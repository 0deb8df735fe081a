//! Triton files with no GPU. The `python3` on `PATH` must have Triton and NumPy.

use std::path::PathBuf;

use crate::common::gauntlet::{On, run_ports};
use crate::common::server::Server;
use crate::common::{RIGHT_IN_TRITON, Sandbox, assert_verdict, edited, triton_scale};
use crate::watch::Running;

const CPU: &str = "--device cpu";
const ENDLESS: &str = "while tl.load(x) == tl.load(x):\n        tl.store(y, a)";

#[test]
#[ignore = "needs Triton"]
fn the_gauntlet() {
    assert_eq!(run_ports(On::Emulator), 37);
}

#[test]
#[ignore = "needs Triton"]
fn descriptors_and_several_launches() {
    for name in ["host_descriptor", "device_descriptor", "three_launches"] {
        let source = std::fs::read_to_string(format!("tests/fixtures/gpu/{name}.py")).unwrap();
        let result = Sandbox::with_workload().eval(&source, CPU);
        assert_verdict(&result, "correct", "");
        assert!(result["memory_cost"].is_f64() && result["geometric_mean_ms"].is_null(), "{result}");
    }
}

#[test]
#[ignore = "needs Triton"]
fn what_it_cannot_judge_is_unsupported_and_host_code_never_reaches_it() {
    let dot = "tile = tl.zeros([16, 16], tl.bfloat16)\n    tl.dot(tile, tile)";
    let cases = [
        (dot, "unsupported", "line 10: Triton's interpreter cannot run a bfloat16 tl.dot"),
        ("a.to(tl.float8e4nv)", "unsupported", "needs a later GPU"),
        ("open('made', 'w')", "compile_error", "line 9"),
        ("tl.arange(0, 3)", "compile_error", "power of 2"),
    ];
    let sandbox = Sandbox::with_workload();
    for (more, verdict, hint) in cases {
        assert_verdict(
            &sandbox.eval(&triton_scale(&format!("{RIGHT_IN_TRITON}\n    {more}")), CPU),
            verdict,
            hint,
        );
    }
    // Only the performance case reaches this product, and only before it shrinks.
    sandbox.edit("w/input_cases.json", r#""max": 256"#, r#""max": 4096"#);
    sandbox.edit("w/input_cases.json", r#""rows": 128"#, r#""rows": 4096"#);
    let when_large =
        format!("{RIGHT_IN_TRITON}\n    if n > 2000000:\n        {}", dot.replace("\n", "\n    "));
    assert_verdict(&sandbox.eval(&triton_scale(&when_large), CPU), "unsupported", "a bfloat16 tl.dot");
    let too_large = edited(&triton_scale(RIGHT_IN_TRITON), &[("ceil_div(rows * cols, 4096)", "100000")]);
    assert_verdict(&sandbox.eval(&too_large, CPU), "unsupported", "too large for Triton's interpreter");
}

#[test]
#[ignore = "needs Triton"]
fn a_search_outlives_a_crash_and_a_hang_and_prefers_the_coalesced_kernel() {
    let scattered =
        format!("at = at.to(tl.int64)\n    at = tl.where(at < n, at * 8191 % n, n)\n    {RIGHT_IN_TRITON}");
    let replies = ["tl.store(y + at, a)", ENDLESS, RIGHT_IN_TRITON];
    let server = Server::replying(
        replies.map(|body| format!("Change: scripted\n\n```python\n{}```", triton_scale(body))).into(),
    );
    let sandbox = Sandbox::with_workload();
    // The first kernel permutes its elements unless their number is a multiple of the prime 8191.
    sandbox.edit("w/input_cases.json", r#""max": 256"#, r#""max": 4096"#);
    sandbox.edit("w/input_cases.json", r#""rows": 128"#, r#""rows": 4096"#);
    sandbox.write("first.py", triton_scale(&scattered));
    let flags = format!("{CPU} --initial-kernel first.py --max-iterations 1 --timeout 2 --json");
    let summary = sandbox.kopt(&format!("--workload w --base-url {} {flags}", server.url)).exits(0).json();
    let changes = summary["candidate_changes"].as_array().unwrap();
    let verdicts = Vec::from_iter(changes.iter().map(|change| &change["verdict"]));
    assert_eq!(verdicts, ["correct", "crashed", "timeout", "correct"]);
    assert_eq!(sandbox.read("results/run-001/best.py"), triton_scale(RIGHT_IN_TRITON));
}

/// The number of seccomp filters on the sandbox's process whose command line has this word.
fn filters_of(sandbox: &Sandbox, word: &str) -> Option<usize> {
    let read = |process: &PathBuf, name| std::fs::read_to_string(process.join(name)).ok();
    let is_ours = |process: &PathBuf| {
        process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(sandbox.path("")))
    };
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()).filter(is_ours);
    let found = processes.filter(|process| read(process, "cmdline").is_some_and(|line| line.contains(word)));
    let count = |status: String| {
        status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:")?.trim().parse().ok())
    };
    found.filter_map(|process| count(read(&process, "status")?)).max()
}

#[test]
#[ignore = "needs Triton"]
fn it_has_the_filters_of_the_compiler_and_one_against_new_programs() {
    let sandbox = Sandbox::with_workload();
    sandbox.write("k.py", triton_scale(ENDLESS));
    let mut kopt = Running::start(&mut sandbox.command(&format!("eval --workload w k.py {CPU} --timeout 1")));
    let mut most = [None; 2];
    while !kopt.has_ended() {
        for (most, word) in most.iter_mut().zip(["kopt_triton.server", "kopt_triton.interpreter"]) {
            *most = filters_of(&sandbox, word).max(*most);
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    kopt.finish().exits(1).says("Triton's interpreter was still running after 1 s");
    assert_eq!(most[1].unwrap(), most[0].unwrap() + 1);
}
