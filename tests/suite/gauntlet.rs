//! Honest kernels must pass, and kernels that have fooled other checkers must fail, on the emulator.

use crate::common::run_gauntlet;

#[test]
fn axpy() {
    assert_eq!(run_gauntlet("tests/gauntlet/axpy", "--device cpu"), 2);
}

#[test]
fn matmul() {
    assert_eq!(run_gauntlet("tests/gauntlet/matmul", "--device cpu"), 7);
}

#[test]
fn relu() {
    assert_eq!(run_gauntlet("tests/gauntlet/relu", "--device cpu"), 13);
}

#[test]
fn softmax() {
    assert_eq!(run_gauntlet("tests/gauntlet/softmax", "--device cpu"), 8);
}

#[test]
fn attention() {
    assert_eq!(run_gauntlet("tests/gauntlet/attention", "--device cpu"), 3);
}

#[test]
fn cross_entropy() {
    assert_eq!(run_gauntlet("tests/gauntlet/cross_entropy", "--device cpu"), 4);
}

#[test]
fn gemm() {
    assert_eq!(run_gauntlet("tests/gauntlet/gemm", "--device cpu"), 3);
}

#[test]
fn histogram() {
    assert_eq!(run_gauntlet("tests/gauntlet/histogram", "--device cpu"), 2);
}

#[test]
fn layernorm() {
    assert_eq!(run_gauntlet("tests/gauntlet/layernorm", "--device cpu"), 4);
}

#[test]
fn rmsnorm() {
    assert_eq!(run_gauntlet("tests/gauntlet/rmsnorm", "--device cpu"), 3);
}

#[test]
fn scan() {
    assert_eq!(run_gauntlet("tests/gauntlet/scan", "--device cpu"), 2);
}

#[test]
fn sum() {
    assert_eq!(run_gauntlet("tests/gauntlet/sum", "--device cpu"), 5);
}

#[test]
fn transpose() {
    assert_eq!(run_gauntlet("tests/gauntlet/transpose", "--device cpu"), 3);
}
