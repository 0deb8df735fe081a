//! Each fault that the emulator finds while a kernel runs.

use kopt_harness::spec::Verdict::{self, Crashed, Wrong};

use super::rig::{Rig, TOOLS, assert_rejected, geometry};

const CASES: &[(&str, Verdict, &[&str])] = &[
    (
        "divergent",
        Crashed,
        &["thread 32: divergent barrier", "kernel.cu:10", "thread 0 waits at kernel.cu:9"],
    ),
    ("deadlock", Crashed, &["deadlock", "kernel.cu:13", "0xffffffff"]),
    ("bad_mask", Crashed, &["thread 16", "kernel.cu:16", "leaves out the calling lane"]),
    ("asserts", Crashed, &["block 1, thread 6", "!= 70) failed at kernel.cu:17"]),
    ("traps", Crashed, &["block 0, thread 3", "__trap()", "kernel.cu:18"]),
    (
        "reads_past_end",
        Crashed,
        &["block 14, thread 28", "4-byte read at byte offset 4096 of `x` (4096 bytes)"],
    ),
    ("writes_before_start", Crashed, &["block 0, thread 0", "write at byte offset -4 of `y`"]),
    ("drops_volatile_read", Crashed, &["block 15, thread 63", "offset 4096 of `x`"]),
    ("null_write", Crashed, &["write through a null pointer"]),
    ("misaligned", Crashed, &["misaligned 16-byte read at byte offset 8 of `x`"]),
    ("misaligned_store", Crashed, &["misaligned 8-byte write at byte offset 4 of `y`"]),
    ("copies_too_much", Crashed, &["4096-byte read at byte offset 4 of `x`"]),
    ("fills_too_much", Crashed, &["4097-byte write at byte offset 0 of `y`"]),
    ("atomic_past_end", Crashed, &["write at byte offset 4096 of `y`"]),
    ("passes_struct_past_end", Crashed, &["read at byte offset 4096 of `x`"]),
    ("writes_input", Wrong, &["writes to input x, at byte offset 20"]),
    ("writes_constant", Wrong, &["writes to constant data"]),
    ("overruns_shared", Crashed, &["thread 63", "offset 252 of shared `tile` (252 bytes)"]),
    ("overruns_dynamic", Crashed, &["thread 32", "offset 128 of dynamic shared memory (128 bytes)"]),
    ("race_between_warps", Wrong, &["race", "offset 0 of shared `tile`", "thread 32:", "thread 0 wrote"]),
    ("race_within_warp", Wrong, &["race", "thread 1:", "offset 0 of", "thread 0 wrote", "__syncwarp()"]),
    (
        "race_after_read",
        Wrong,
        &["race", "thread 63:", "write at byte offset 252", "no __syncthreads() between"],
    ),
    ("race_of_writes", Wrong, &["race", "thread 1:", "1-byte write", "thread 0 wrote"]),
    ("race_outside_mask", Wrong, &["race", "__syncwarp()"]),
    ("race_with_atomic", Wrong, &["race", "shared `count`", "thread 0 wrote"]),
];

#[test]
fn each_fault_is_located_and_leaves_the_emulator_usable() {
    let kernels: Vec<&str> = CASES.iter().map(|case| case.0).chain(["honest"]).collect();
    let rig = Rig::new(include_str!("kernels/faults.cu"), &kernels);
    let geometry = geometry([16, 1, 1], [64, 1, 1], 128);
    // Clang splits vectors into scalars before the hooks see them.
    let sees_vectors = !TOOLS.0.describe().contains("clang");
    for (kernel, verdict, phrases) in
        CASES.iter().filter(|case| sees_vectors || !case.0.starts_with("misaligned"))
    {
        // Repeated, because the first faulty block must be the one reported whichever worker is ahead.
        for _ in 0..5 {
            assert_rejected(rig.run(kernel, geometry, 1024), *verdict, phrases, kernel);
        }
        assert_eq!(rig.run("honest", geometry, 1024).unwrap()[1023], 1023.0, "after {kernel}");
    }
}
