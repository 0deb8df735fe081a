//! How surveys rank kernels, at full size. `--nocapture` shows the figures.

use std::ops::Range;
use std::time::Instant;

use kopt_harness::device::{Argument, Buffer, Device, Survey};
use kopt_harness::spec::Geometry;

use super::rig::{Rig, geometry, int, line, pointer};

/// Tensors of these many floats, the last one written, and then the scalars.
fn arguments(floats: &[usize], scalars: &[i32]) -> Vec<Argument> {
    let tensor =
        |(i, n): (usize, &usize)| pointer("t", Buffer { address: 0, bytes: 4 * n }, i + 1 == floats.len());
    floats.iter().enumerate().map(tensor).chain(scalars.iter().map(|&n| int(n))).collect()
}

fn survey(rig: &Rig, kernel: &str, geometry: Geometry, arguments: &[Argument]) -> Survey {
    let call = rig.call(kernel, geometry, arguments.to_vec());
    let start = Instant::now();
    let survey = rig.device.survey(&call).unwrap();
    println!(
        "{kernel}: work {:.3e}, cost {:.0}, surveyed in {:.0?}",
        survey.work,
        survey.memory_cost,
        start.elapsed()
    );
    assert_eq!(rig.device.survey(&call).unwrap(), survey, "{kernel} is not deterministic");
    survey
}

/// A kernel of the gauntlet's.
fn gauntlet(file: &str) -> String {
    std::fs::read_to_string(format!("tests/gauntlet/{file}.cu")).unwrap()
}

#[test]
fn memory_cost_ranks_kernels_as_a_gpu_does() {
    let relu = arguments(&[1 << 24; 2], &[0, 1 << 24]);
    let softmax = arguments(&[256 * 32768; 2], &[256, 32768]);
    let matmul = arguments(&[1024 * 2048, 2048 * 512, 1024 * 512], &[1024, 512, 2048]);
    let large = arguments(&[4096 * 4096; 3], &[4096; 3]);
    let transpose = arguments(&[4096 * 4096; 2], &[4096]);
    let grid = |x, y, block_x, block_y| geometry([x, y, 1], [block_x, block_y, 1], 0);
    let cost = |source: &str, kernel, at, arguments: &[Argument]| {
        survey(&Rig::new(source, &[kernel]), kernel, at, arguments).memory_cost
    };
    let assert_ratio = |what: &str, ratio: f64, expected: Range<f64>| {
        assert!(expected.contains(&ratio), "{what}: {ratio} is outside {expected:?}");
    };

    let scalar = cost(&gauntlet("relu/reference"), "relu", line(1 << 16, 256), &relu);
    let vector = cost(&gauntlet("relu/accept/vectorized"), "relu", line(1 << 14, 256), &relu);
    assert_ratio("scalar ReLU", scalar / vector, 0.9..1.1);

    let by_thread =
        gauntlet("softmax/reference").replace("blockIdx.x", "blockIdx.x * blockDim.x + threadIdx.x");
    let by_block = cost(&gauntlet("softmax/accept/block_per_row"), "softmax", line(256, 256), &softmax);
    for at in [line(256, 1), line(2, 128)] {
        assert_ratio("a thread a row", cost(&by_thread, "softmax", at, &softmax) / by_block, 100.0..400.0);
    }

    let tiles = "constexpr int BM = 128, BN = 128, BK = 16, TM = 8, TN = 8, THREADS = 256;\n";
    let registers = [tiles, include_str!("../../../bench/tiled_gemm.cu")].concat();
    for (slow, at, fast_at, arguments, expected) in [
        ("matmul/reference", grid(4, 1024, 128, 1), grid(4, 8, 256, 1), &matmul, 4.0..10.0),
        ("matmul/accept/tiled", grid(32, 64, 16, 16), grid(4, 8, 256, 1), &matmul, 1.5..4.0),
        ("matmul/reference", grid(32, 4096, 128, 1), grid(32, 32, 256, 1), &large, 4.0..100.0),
    ] {
        let fast = cost(&registers, "matmul", fast_at, arguments);
        assert_ratio(slow, cost(&gauntlet(slow), "matmul", at, arguments) / fast, expected);
    }

    let [naive, conflicted, padded] = ["transpose_naive", "transpose_tiled<0>", "transpose_tiled<1>"]
        .map(|kernel| cost(include_str!("kernels/transposes.cu"), kernel, grid(128, 128, 32, 8), &transpose));
    assert_ratio("a naive transpose", naive / padded, 1.5..2.2);
    assert_ratio("an unpadded tile", conflicted / padded, 1.2..2.0);
}

#[test]
fn work_is_counted_for_whole_launches_even_if_they_fault_or_never_end() {
    let source = "
        __global__ void copy(const float* x, float* y, int n) { for (int i = 0; i < n; ++i) y[i] = x[i]; }
        __global__ void spin(const volatile float* x, float* y, int) { __syncthreads(); while (*x == 0) {} }";
    let rig = Rig::new(source, &["copy", "spin"]);
    let work =
        |kernel, geometry, floats, n| survey(&rig, kernel, geometry, &arguments(&[floats; 2], &[n])).work;
    let cases = [
        (work("copy", line(1000, 64), 100, 100), 1.28e7..1.4e7),
        (work("copy", line(10, 1024), 10_000, 10_000), 2.04e8..2.1e8),
        (work("copy", line(10, 1), 100, 200), 2000.0..2100.0),
        (work("spin", line(1, 64), 1, 0), 1e6..1e8),
    ];
    for (work, expected) in cases {
        assert!(expected.contains(&work), "{work} is outside {expected:?}");
    }
}
