//! Races in global memory, and the ways of sharing it that are none.

use kopt_harness::device::{Call, Schedule};
use kopt_harness::spec::{Outcome, Verdict};

use super::rig::{Rig, assert_rejected, line};

const SOURCE: &str = include_str!("kernels/races.cu");
const NEEDS_FENCE: &str = "only what a __threadfence() came after";

const RACY: &[(&str, &[&str])] = &[
    ("threads_add", &["block 0, thread 1:", "a read of y[3], which thread 0 wrote", "need atomics"]),
    ("blocks_add", &["block 1, thread 0:", "y[3], which thread 0 of block 0 wrote", "use atomics"]),
    (
        "exchanges_a_sum",
        &["block 1, thread 0:", "a read of y[3], which thread 0 of block 0 used an atomic on"],
    ),
    ("blocks_store", &["a write to y[3], which thread 5 of block 0 wrote"]),
    ("first_block_clears", &["an atomic on y[0], which thread 0 of block 0 wrote", "an earlier launch"]),
    ("stencil_in_place", &["a write to y[64], which thread 63 of block 0 read"]),
    ("warps_swap", &["thread 32:", "a write to y[32], which thread 0 read", "__syncthreads()"]),
    ("vectors_overlap", &["thread 1:", "which thread 0 wrote"]),
    ("word_covers_halves", &["block 1, thread 0:", "a write to y[0]"]),
    ("fills_overlap", &["a write to y[10]"]),
    ("last_block<NO_FENCE>", &["block 3", "a read of y[256]", NEEDS_FENCE]),
    ("last_block<BLOCK_FENCE>", &[NEEDS_FENCE]),
    ("last_block<LATE_FENCE>", &[NEEDS_FENCE]),
    ("last_block<NO_BARRIER>", &["thread 1 of block 0", NEEDS_FENCE]),
    ("last_block_reads_total<NO_FENCE>", &["a read of y[2]", "of block 2 used an atomic on", NEEDS_FENCE]),
    ("locks<NO_FENCE>", &["a read of y[0]"]),
    ("takes_turns<NO_BARRIER>", &["block 1, thread 63:", "a read of y[0]"]),
];

/// Each leaves 256 in `y[0]`.
const SOUND: &[&str] = &[
    "last_block<NONE>",
    "last_block_reads_total<NONE>",
    "last_block_reads_volatile<NONE>",
    "locks<NONE>",
    "takes_turns<NONE>",
    "stores_the_same",
    "neighbouring_bytes",
    "swaps_in_a_loop",
    "tests_before_atomic_max",
    "swaps_across_barriers",
    "passes_one_word",
    "signals_through_shared",
];

fn first_output(rig: &Rig, kernel: &str, schedule: Schedule) -> Outcome<f32> {
    let watched = |call| Call { schedule, finds_races: true, ..call };
    rig.run_as(kernel, line(4, 64), 1024, watched).map(|y| y[0])
}

#[test]
fn each_race_is_located_in_either_order() {
    let rig = Rig::new(SOURCE, &Vec::from_iter(RACY.iter().map(|case| case.0)));
    for (kernel, phrases) in RACY {
        assert_rejected(first_output(&rig, kernel, Schedule::Usual), Verdict::Wrong, phrases, kernel);
        let backwards = first_output(&rig, kernel, Schedule::Backwards);
        assert_rejected(backwards, Verdict::Wrong, &["global-memory race"], kernel);
    }
}

#[test]
fn ordered_sharing_passes_even_where_a_block_waits_for_an_earlier_one() {
    let rig = Rig::new(SOURCE, SOUND);
    for kernel in SOUND {
        for schedule in [Schedule::Usual, Schedule::Backwards] {
            let total = first_output(&rig, kernel, schedule);
            assert!(matches!(total, Ok(256.0)), "{kernel}, {schedule:?}: {total:?}");
        }
    }
}

#[test]
fn a_volatile_read_of_what_no_fence_published_is_stale() {
    let kernel = "last_block_reads_volatile<NO_FENCE>";
    let rig = Rig::new(SOURCE, &[kernel]);
    assert_eq!(rig.run(kernel, line(4, 64), 1024).unwrap()[0], 256.0);
    assert_eq!(first_output(&rig, kernel, Schedule::Usual).unwrap(), 64.0);
}
