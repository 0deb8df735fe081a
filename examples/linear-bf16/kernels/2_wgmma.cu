// A linear layer, GELU and a residual in one pass, by wgmma from a TMA ring. For Hopper.
//
// Layout  x is (M, K), weight is (N, K), and residual and y are (M, N). N is a multiple of 8, and K of 8.
// Idea    All that follows the product is its epilogue. Wide tiles load least. With TURNS, tiles are half as wide, and
//         one tile's epilogue runs while the next is multiplied, which suits a short K.
// Bound   Tensor cores, 2 * M * N * K flops per call.
//
// kopt: require ARCH == 90
// kopt: tune TURNS = 0, 1
// kopt: tune CLUSTER = 2, 1
// kopt: tune PARTS = 1, 2, 4
// kopt: let ROWS = 128
// kopt: let COLS = TURNS ? 128 : 256
// kopt: let STAGES = TURNS ? 6 : 4
// kopt: let BLOCKS = SM_COUNT / CLUSTER * CLUSTER
// kopt: scratch float partials[PARTS > 1 ? 2 * BLOCKS * ROWS * COLS : 0]
// kopt: scratch unsigned counters[PARTS > 1 ? 8 * BLOCKS : 0] zeroed
// kopt: tensormap a = x dims(K, M) strides(2 * K) box(64, 64) swizzle(128)
// kopt: tensormap b = weight dims(K, N) strides(2 * K) box(64, 64) swizzle(128)
// kopt: launch linear<<<BLOCKS, 384, STAGES * (ROWS + COLS) * 128>>>(a, b, bias, residual, y, partials, counters, M, N, K) cluster(CLUSTER, 1, 1)
#include <kopt.cuh>

using namespace kopt::products;
using bf16 = __nv_bfloat16;
using Eight = kopt::Vec<bf16>;
struct Added { Eight bias, residual; };

// 1 + tanh(u) is 2 / (1 + exp(-2 u)).
__device__ __forceinline__ float gelu(float v) { return __fdividef(v, 1.0f + kopt::exp2_fast(v * (-2.3022082f - 0.10294324f * v * v))); }

__global__ void __launch_bounds__(384, 1)
linear(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, const bf16* __restrict__ bias,
       const bf16* __restrict__ residual, bf16* __restrict__ y, float* partials, unsigned* counters, int M, int N, int K) {
    extern __shared__ __align__(1024) char tiles[];
    Hopper<bf16, ROWS, COLS, STAGES, TURNS, CLUSTER>::run(
        tiles, {M, N, K, 1, {PARTS, partials, counters}}, mapped(a), mapped(b),
        [=](Place at, const float (&sums)[8], const Added& added) {
            kopt::store16(y + at.row * N + at.col, Eight::of([&](int i) { return gelu(sums[i] + added.bias[i]) + added.residual[i]; }));
        },
        [=](Place at) { return Added{kopt::load16(bias + at.col), kopt::load16(residual + at.row * N + at.col)}; });
}
