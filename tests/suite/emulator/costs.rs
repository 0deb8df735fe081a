//! How surveys rank kernels, at full size. `--nocapture` shows the figures.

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

#[test]
fn memory_cost_ranks_kernels_as_a_gpu_does() {
    let relu = arguments(&[1 << 24; 2], &[0, 1 << 24]);
    let softmax = arguments(&[256 * 32768; 2], &[256, 32768]);
    let matmul = arguments(&[1024 * 2048, 2048 * 512, 1024 * 512], &[1024, 512, 2048]);
    let large = arguments(&[4096 * 4096; 3], &[4096; 3]);
    let transpose = arguments(&[4096 * 4096; 2], &[4096]);
    let grid = |x, y, block_x, block_y| geometry([x, y, 1], [block_x, block_y, 1], 0);
    let (registers, tiles) = (("matmul_registers", grid(4, 8, 256, 1)), grid(128, 128, 32, 8));
    let cases = [
        (&relu, ("relu_scalar", line(1 << 16, 256)), ("relu_vector", line(1 << 14, 256)), 0.9..1.1),
        (&softmax, ("softmax_thread", line(256, 1)), ("softmax_block", line(256, 256)), 100.0..400.0),
        (&softmax, ("softmax_thread", line(2, 128)), ("softmax_block", line(256, 256)), 100.0..400.0),
        (&matmul, ("matmul_naive", grid(4, 1024, 128, 1)), registers, 4.0..10.0),
        (&matmul, ("matmul_tiled", grid(32, 64, 16, 16)), registers, 1.5..4.0),
        (
            &large,
            ("matmul_naive", grid(32, 4096, 128, 1)),
            ("matmul_registers", grid(32, 32, 256, 1)),
            4.0..100.0,
        ),
        (&transpose, ("transpose_naive", tiles), ("transpose_tiled<1>", tiles), 1.5..2.2),
        (&transpose, ("transpose_tiled<0>", tiles), ("transpose_tiled<1>", tiles), 1.2..2.0),
    ];
    let kernels: Vec<&str> = cases.iter().flat_map(|(_, slow, fast, _)| [slow.0, fast.0]).collect();
    let rig = Rig::new(include_str!("kernels/costs.cu"), &kernels);
    for (arguments, slow, fast, expected) in cases {
        let [slow_cost, fast_cost] =
            [slow, fast].map(|(kernel, at)| survey(&rig, kernel, at, arguments).memory_cost);
        let ratio = slow_cost / fast_cost;
        assert!(expected.contains(&ratio), "{} over {} is {ratio}", slow.0, fast.0);
    }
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
