//! What honest kernels compute, with no false alarm.

use kopt_harness::spec::Geometry;

use super::rig::{Rig, geometry, line};

#[test]
fn threads_cooperate_as_on_a_gpu() {
    type Case = (&'static str, Geometry, usize, fn(i32) -> i32);
    let block = line(1, 64);
    let cases: [Case; 23] = [
        ("indices", geometry([3, 2, 5], [7, 3, 2], 0), 1260, |i| 2 * i),
        ("vectors", line(1, 16), 64, |i| i),
        ("file_scope_shared", line(9, 64), 576, |i| i / 64 * 64 + 63 - i % 64),
        ("dynamic_shared", geometry([1; 3], [64, 1, 1], 100_000), 64, |i| 63 - i + (i ^ 1)),
        ("declarators", block, 64, |i| 3 * (i ^ 1)),
        ("poisoned_shared", line(40, 64), 2560, |_| 1),
        ("barrier_votes", block, 64, |i| if i < 40 { 2011 } else { 0 }),
        ("shuffle_index", line(1, 1024), 1024, |i| i / 8 * 8 + 3),
        ("shuffle_up", block, 64, |i| if i % 16 < 3 { i } else { i - 3 }),
        ("shuffle_down", block, 64, |i| if i % 16 < 13 { i + 3 } else { i }),
        ("shuffle_halves", block, 64, |i| i ^ (1 + i % 32 / 16)),
        ("shuffle_after_exit", block, 64, |i| if i % 32 < 20 { i / 32 * 32 + 19 } else { 0 }),
        ("votes", block, 64, |i| if i < 32 { 18 } else { 17 }),
        ("matches", block, 64, |i| 101 + i % 32 / 4 * 4),
        ("reductions", block, 64, |i| if i < 32 { 496 - 31 + 1 } else { 1520 - 63 + 1 }),
        ("active", block, 64, |i| if i % 4 == 0 { 8 } else { -24 }),
        ("warp_exchange", block, 64, |i| i ^ 17),
        ("same_value", block, 64, |_| 64),
        ("atomics", line(10, 64), 64, |_| 10 * (63 + 4 + 32 + 64)),
        ("spins_on_a_later_thread", block, 64, |_| 7),
        ("constants", block, 64, |i| (3 + i % 2 * 2) * (1 << (i % 4)) + 100 * (1 + i / 32)),
        ("copies", block, 64, |i| i),
        ("groups", block, 64, |i| i / 8 * 64 + 28 + i / 8),
    ];
    let rig = Rig::new(include_str!("kernels/features.cu"), &cases.map(|case| case.0));
    for (kernel, geometry, n, expected) in cases {
        let got = rig.run(kernel, geometry, n).unwrap_or_else(|fault| panic!("{kernel}: {fault:?}"));
        assert_eq!(got, (0..n as i32).map(|i| expected(i) as f32).collect::<Vec<_>>(), "{kernel}");
    }
}

#[test]
fn intrinsics_give_cudas_values() {
    let cases: &[(&str, f32)] = &[
        ("__CUDA_ARCH__ + __CUDACC__ + __KOPT_EMULATOR__ + warpSize", 834.0),
        ("alignof(float4) + alignof(float3) + alignof(uchar4) + alignof(half2) + alignof(double4)", 44.0),
        ("fmaxf(NAN, one) + fminf(2, NAN) + max(1, 2.5f) + min(3u, 4) + abs(-one)", 9.5),
        ("rsqrtf(4 * one) + __expf(one - 1) + log2f(8 * one) + __fdividef(one, 4) + pow(2 * one, 3)", 12.75),
        ("__saturatef(5 * one) + fmaf(one, 2, 3) + tanhf(one - 1) + floorf(-1.5f * one)", 4.0),
        (
            "__float2int_rn(2.5f * one) + __float2int_ru(2.1f) + __float2uint_rz(-one) + __float2int_rz(NAN)",
            5.0,
        ),
        ("__float2int_rz(1e20f * one) == INT_MAX && __float_as_uint(one) == 0x3f800000u", 1.0),
        ("__popc(0xf0) + __clz(1) + __ffs(8) + __brev(1u << 31) + __umulhi(1u << 31, 6)", 43.0),
        (
            "__byte_perm(0x04030201, 0x08070605, 0x7730) == 0x08080401 && __funnelshift_r(2, 1, 1) == 0x80000001",
            1.0,
        ),
        ("__dp4a(0x01ff0203, 0x01010101, 10) + __vadd4(0xff, 2)", 16.0),
        ("__half2float(__float2half(2049 * one)) + float(__float2half_ru(2049))", 4098.0),
        (
            "__half_as_ushort(half(65520 * one)) == 0x7c00 && __half_as_ushort(__float2half_rz(1e9f)) == 0x7bff",
            1.0,
        ),
        ("__hadd(half(one), half(2)) * half(3) - __hmax(half(1), half(NAN))", 8.0),
        ("__high2float(__hfma2(__floats2half2_rn(1, 2), __float2half2_rn(3), make_half2(4, 5)))", 11.0),
        ("(half(1) < half(2)) + __hge(half(1), half(NAN)) + float(hsqrt(half(9))) + float(-half(1))", 3.0),
        ("__bfloat162float(__float2bfloat16(257 * one)) + float(__nv_bfloat16(259))", 516.0),
        ("__bfloat1622float2(__hmul2(__floats2bfloat162_rn(1, 2), __float2bfloat162_rn(3))).y", 6.0),
        (
            "float(__nv_fp8_e4m3(1000 * one)) + float(__nv_fp8_e4m3(17.0f)) + float(__nv_fp8_e5m2(half(5)))",
            469.0,
        ),
        ("float4(__nv_fp8x4_e4m3(make_float4(1, 2, 3, 0x1p-9f))).w", 1.0 / 512.0),
        (
            "std::max(one, 2.0f) + std::is_same_v<uint32_t, unsigned> + std::numeric_limits<int8_t>::max()",
            130.0,
        ),
        ("std::numeric_limits<float>::lowest() == -FLT_MAX && std::isinf(CUDART_INF_F)", 1.0),
    ];
    let headers = "cstdint stdint.h math.h cmath cfloat float.h climits stdio.h assert.h cuda.h cuda_runtime.h \
                   cuda_fp16.h cuda_bf16.h cuda_fp8.h math_constants.h type_traits limits algorithm";
    let mut source: String = headers.split_whitespace().map(|name| format!("#include <{name}>\n")).collect();
    source += "__global__ void k(const float* x, float* y, int n) { const float one = x[1];\n";
    source.extend(cases.iter().enumerate().map(|(i, (expression, _))| format!("y[{i}] = {expression};\n")));
    let got = Rig::new(&(source + "}"), &["k"]).run("k", line(1, 1), cases.len()).unwrap();
    for ((expression, expected), got) in cases.iter().zip(got) {
        assert_eq!(got, *expected, "{expression}");
    }
}

#[test]
fn narrow_types_round_as_independent_implementations_do() {
    let source = r"
        __device__ float sample(unsigned i) { return __uint_as_float(i << 11 | (i % 3 == 0)); }
        template <class T> __global__ void rounds(const float*, float* y, int) {
            const unsigned i = blockIdx.x * 256 + threadIdx.x;
            y[i] = float(T(sample(i)));
        }
        using bf16 = __nv_bfloat16; using f16 = half; using e4m3 = __nv_fp8_e4m3;";
    type Round = fn(f32) -> f32;
    let cases: [(&str, Round); 3] = [
        ("rounds<f16>", |x| half::f16::from_f32(x).to_f32()),
        ("rounds<bf16>", |x| half::bf16::from_f32(x).to_f32()),
        ("rounds<e4m3>", |x| float8::F8E4M3::from_f32(x).to_f32()),
    ];
    let rig = Rig::new(source, &cases.map(|case| case.0));
    for (kernel, round) in cases {
        for (i, got) in rig.run(kernel, line(1 << 13, 256), 1 << 21).unwrap().into_iter().enumerate() {
            let x = f32::from_bits((i as u32) << 11 | u32::from(i % 3 == 0));
            assert!(got == round(x) || (got.is_nan() && x.is_nan()), "{kernel}({x:e}) = {got:e}");
        }
    }
}
