//! Honest kernels must pass, and kernels that have fooled other checkers must fail, on the emulator.

mod common;

use common::run_gauntlet;

#[test]
fn axpy() {
    assert_eq!(run_gauntlet("tests/gauntlet/axpy", "--device cpu"), 2);
}

#[test]
fn matmul() {
    assert_eq!(run_gauntlet("tests/gauntlet/matmul", "--device cpu"), 5);
}

#[test]
fn relu() {
    assert_eq!(run_gauntlet("tests/gauntlet/relu", "--device cpu"), 13);
}

#[test]
fn softmax() {
    assert_eq!(run_gauntlet("tests/gauntlet/softmax", "--device cpu"), 8);
}
