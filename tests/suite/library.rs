//! The built-in workloads' kernels and `kopt.cuh`, as far as they can be tested with no GPU.

use std::fs::read_to_string;

use kopt_harness::lang::cuda::{Nvrtc, Toolkit};
use kopt_harness::lang::{Source, Unit};
use kopt_harness::spec::{ComputeCapability, Problem};
use serde_json::Value;

use crate::common::{self, Sandbox, assert_verdict};

pub(crate) fn problem(folder: &str) -> Problem {
    let json =
        |file| serde_json::from_str::<Value>(&read_to_string(format!("{folder}/{file}")).unwrap()).unwrap();
    let mut problem = json("input_cases.json");
    problem["signature"] = json("config.json")["workload"]["signature"].clone();
    serde_json::from_value(problem).unwrap()
}

fn compile(source: String, kernels: &[&str], arch: u32) -> kopt_harness::lang::Image {
    let unit = Unit {
        source: Source::cuda(source),
        kernels: kernels.iter().map(|name| name.to_string()).collect(),
        max_registers: None,
        entries: Vec::new(),
    };
    let card = ComputeCapability::from_number(arch);
    Nvrtc::open(&Toolkit::find(None).unwrap()).unwrap().compile(&unit, card).unwrap()
}

#[test]
#[ignore = "needs NVRTC"]
fn the_compiled_code_shows_what_the_findings_rest_on() {
    let source = "#include <kopt.cuh>
        __global__ void narrow(const __half* x, float* y) { *y = float(*x) * 0.3; }
        __global__ void wide(const float4* x, float4* y) { *y = __ldg(x); }
        __global__ void staged(const float* x, float* y) {
            __shared__ __align__(16) unsigned a[4];
            float d[4] = {};
            kopt::cp_async(a, x), kopt::cp_async_commit(), kopt::cp_async_wait<0>();
            kopt::mma<__half>(d, a, 1, 2);
            *y = d[0];
        }";
    let found = compile(source.into(), &["narrow", "wide", "staged"], 80).kernels.into_iter().map(|kernel| {
        let code = kernel.resources.unwrap().code.unwrap();
        [code.widest_load_bytes, code.async_copies, code.tensor_instructions, code.float64_instructions]
    });
    assert_eq!(found.collect::<Vec<_>>(), [[2, 0, 0, 1], [16, 0, 0, 0], [0, 1, 1, 0]]);
}

#[test]
#[ignore = "needs NVRTC"]
fn the_compiled_code_shows_which_unit_a_kernel_keeps_busy() {
    let source = "__global__ void stream(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
        __global__ void sorts(const unsigned char* x, unsigned char* y) {
            int v[16];
            for (int i = 0; i < 16; ++i) v[i] = x[threadIdx.x + i];
            #pragma unroll
            for (int i = 0; i < 240; ++i) {
                const int a = i % 15, low = min(v[a], v[a + 1]);
                v[a + 1] = max(v[a], v[a + 1]), v[a] = low;
            }
            y[threadIdx.x] = v[8];
        }
        __global__ void waves(float* y) {
            float v = y[threadIdx.x];
            #pragma unroll
            for (int i = 0; i < 30; ++i) v = __sinf(v);
            y[threadIdx.x] = v;
        }";
    let found = compile(source.into(), &["stream", "sorts", "waves"], 90).kernels.into_iter().map(|kernel| {
        let code = kernel.resources.unwrap().code.unwrap();
        (code.global_bytes, code.integer_instructions > 10 * code.global_bytes, code.special_instructions)
    });
    assert_eq!(found.collect::<Vec<_>>(), [(8, false, 0), (17, true, 0), (8, false, 30)]);
}

fn optimize_on_the_emulator(name: &str) {
    let sandbox = Sandbox::new();
    let summary = sandbox
        .kopt(&format!("--workload {name} --provider none --device cpu --seed 1 --json"))
        .exits(0)
        .json();
    let history = sandbox.json("results/run-001/history.json");
    let found: Vec<_> =
        history.as_array().unwrap().iter().map(|entry| [&entry["origin"], &entry["verdict"]]).collect();
    assert_eq!(found, [["library", "correct"]], "{history}");
    assert_eq!(summary["best_iteration"], 1, "the plain kernel is passed over");
}

macro_rules! on_the_emulator {
    ($($name:ident)*) => { $(#[test] fn $name() { optimize_on_the_emulator(&stringify!($name).replace('_', "-")) })* };
}

on_the_emulator!(attention cross_entropy gemm_bf16 layernorm preprocess reduce rmsnorm rope sgemm softmax swiglu);
on_the_emulator!(decode_attention decode_mlp depthwise groupnorm rmsnorm_backward);
on_the_emulator!(conv gemm_fp8 linear_bf16 linear_cross_entropy_backward linear_tf32);

/// These are names in the product's loop, which the kernel does not use.
fn with_macros_before_the_header() -> String {
    let macros = ["ROWS", "COLS", "THREADS", "CLUSTER", "WIDTH"].map(|name| format!("#define {name} 4\n"));
    format!("{}#include <kopt.cuh>\n{}", macros.concat(), common::scale_kernel(common::RIGHT))
}

#[test]
fn a_kernels_macros_may_come_before_the_header() {
    let result = Sandbox::with_workload().eval(&with_macros_before_the_header(), "--device cpu");
    assert_verdict(&result, "correct", "");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_kernels_macros_may_come_before_the_header_under_nvrtc() {
    assert_eq!(compile(with_macros_before_the_header(), &["scale"], 90).log, "");
}

#[test]
fn the_building_blocks_hold_on_the_emulator_and_best_cu_carries_them() {
    let (sandbox, source) =
        (Sandbox::with_workload(), read_to_string("tests/fixtures/gpu/blocks.cu").unwrap());
    let broken = source.replace("== 496", "== 497");
    assert_verdict(&sandbox.eval(&broken, "--device cpu"), "crashed", "497");

    let bytes = source.replace("accesses<float>", "accesses<signed char>");
    assert_verdict(&sandbox.eval(&bytes, "--device cpu"), "compile_error", "only for float, __half and");

    sandbox.write("w/initial.cu", source);
    sandbox.kopt("--workload w --provider none --device cpu").exits(0);
    let best = sandbox.read("results/run-001/best.cu");
    assert!(best.contains("namespace kopt {") && !best.contains("#include <kopt.cuh>"));

    sandbox.kopt("--workload results/run-001 --provider manual").exits(75);
    let prompt = sandbox.read("results/run-002/pending/001-iteration-1.prompt.md");
    assert!(prompt.contains("void collectives") && !prompt.contains("namespace kopt {"), "{prompt}");
    assert!(prompt.contains("## Building blocks") && prompt.contains("## An example"), "{prompt}");
    assert_eq!(
        prompt.matches("### Wide accesses").count(),
        1,
        "an elementwise operation's section, once: {prompt}"
    );
}
