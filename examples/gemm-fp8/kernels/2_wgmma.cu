// An fp8 product with row and column scales, by wgmma from a TMA ring. For Hopper.
//
// Layout  A is (M, K), B is (N, K) and C is (M, N). N and K are multiples of 16.
// Idea    The scales come out of the sum, into the epilogue. The loop adds each 128 k to float32 registers, and one
//         warpgroup does that while the other multiplies.
// Bound   Tensor cores, 2 * M * N * K flops per call.
//
// kopt: require ARCH == 90
// kopt: tune ROWS = 128, 256
// kopt: tune COLS = 256, 128
// kopt: tune CLUSTER = 2, 1
// kopt: require ROWS * COLS <= 32768
// kopt: let STAGES = 1536 / (ROWS + COLS)
// kopt: tensormap a = A dims(K, M) strides(K) box(128, 64) swizzle(128)
// kopt: tensormap b = B dims(K, N) strides(K) box(128, 64) swizzle(128)
// kopt: launch gemm<<<SM_COUNT / CLUSTER * CLUSTER, 384, 1536 * 128>>>(a, b, row_scale, col_scale, C, M, N, K) cluster(CLUSTER, 1, 1)
#include <kopt.cuh>

using namespace kopt::products;
using bf16 = __nv_bfloat16;
struct Scales { float row; kopt::Vec<float> col[2]; };

__global__ void __launch_bounds__(384, 1)
gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, const float* __restrict__ row_scale,
     const float* __restrict__ col_scale, bf16* __restrict__ C, int M, int N, int K) {
    extern __shared__ __align__(1024) char tiles[];
    Hopper<kopt::E4m3, ROWS, COLS, STAGES, false, CLUSTER>::run(
        tiles, {M, N, K}, mapped(a), mapped(b),
        [=](Place at, const float (&sums)[8], const Scales& scales) {
            kopt::store16(C + at.row * N + at.col, kopt::Vec<bf16>::of([&](int i) { return sums[i] * scales.row * scales.col[i / 4][i % 4]; }));
        },
        [=](Place at) { return Scales{row_scale[at.row], {kopt::load16(col_scale + at.col), kopt::load16(col_scale + at.col + 4)}}; });
}
