//! What a finding suggests to an author in Triton, who sees neither threads nor shared memory.

use super::Finding;
use crate::journal::Move;

/// A rule, its suggestion, and the move that it comes under.
const SUGGESTIONS: [(&str, &str, Move); 20] = [
    (
        "uncoalesced",
        "Make a tile's last axis the contiguous one, and at least 128 bytes long.",
        Move::Coalesce,
    ),
    ("idle_sms", "Split the work over more programs, along a summed axis if need be.", Move::Reshape),
    (
        "busy_integer_unit",
        "Advance pointers in the loop, keep `//` and `%` off whole tiles, and mask only the last tile.",
        Move::Unroll,
    ),
    (
        "busy_special_unit",
        "Compute each exponential once, with `tl.exp2`, and multiply by one reciprocal in place of dividing.",
        Move::Unroll,
    ),
    ("no_tensor_cores", "If the work can be put as matrix products, use `tl.dot`.", Move::TensorCores),
    (
        "no_reuse",
        "Give each program a two-dimensional tile of outputs, so that a load serves many.",
        Move::Tile,
    ),
    ("float64", "Convert to `tl.float32` before the arithmetic, unless a sum needs float64.", Move::Unroll),
    (
        "local_memory",
        "Use smaller tiles or a higher NUM_WARPS, and keep fewer tiles alive at once.",
        Move::Unroll,
    ),
    (
        "bank_conflicts",
        "Transposes and reshapes pass through shared memory: load each tile in the layout that it is used in.",
        Move::Tile,
    ),
    (
        "extra_traffic",
        "Keep a tile that is used again in the program, or order the programs so that it is still in L2.",
        Move::FuseOrSplit,
    ),
    (
        "divergence",
        "Fit the tile to the data, so that less of it is masked, or lower NUM_WARPS.",
        Move::Reshape,
    ),
    (
        "many_instructions",
        "Use larger tiles for each warp, hoist offsets and masks out of the loop, and reduce once, after it.",
        Move::Unroll,
    ),
    ("busy_l1", "Use larger tiles, and take transposes and reductions out of the loop.", Move::Tile),
    (
        "barrier_waits",
        "Accumulate a whole tile in the loop and reduce after it, or lower NUM_WARPS.",
        Move::Reshape,
    ),
    (
        "memory_latency",
        "Use larger tiles, start all loads before using one, or give the loop `tl.range(..., num_stages=3)`.",
        Move::Prefetch,
    ),
    (
        "narrow_loads",
        "Give each thread 16 bytes of a tile, and show that offsets and the mask's bound are multiples of that, as `n // 8 * 8` does.",
        Move::Vectorize,
    ),
    ("low_occupancy", "Use smaller tiles, a lower NUM_STAGES or a higher NUM_WARPS.", Move::Reshape),
    ("last_wave", "Choose tiles that fill whole waves, or one wave of programs that loop.", Move::Reshape),
    ("many_launches", "Fuse them.", Move::FuseOrSplit),
    (
        "unexplained",
        "Check that a tile's last axis is contiguous, that little of it is masked, and that NUM_WARPS is tuned.",
        Move::Coalesce,
    ),
];

/// A finding with no remedy reads the same in any language.
pub(super) fn reworded(finding: Finding) -> Finding {
    match SUGGESTIONS.into_iter().find(|(rule, ..)| *rule == finding.rule) {
        Some((_, suggestion, remedy)) => Finding { suggestion, remedy: Some(remedy), ..finding },
        None => finding,
    }
}

#[cfg(test)]
mod tests {
    use kopt_harness::lang::TRITON;

    use super::*;
    use crate::advice::rules::RULES;

    #[test]
    fn every_rule_has_a_suggestion_and_a_move_that_triton_has() {
        assert_eq!(SUGGESTIONS.map(|(rule, ..)| rule), RULES.map(|(rule, ..)| rule));
        assert!(SUGGESTIONS.iter().all(|(.., remedy)| remedy.exists_in(&TRITON)));
    }
}
