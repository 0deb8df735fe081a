// Each row is read once, into the registers of a warp or a block.
//
// Layout  x and y are (rows, cols), row-major. Unaligned or very long rows are read twice.
// Idea    All of a thread's 16-byte loads are in flight before the one reduction.
// Bound   Memory, 4 * rows * cols bytes per call.
//
// kopt: let FITS = cols % 8 == 0 && cols <= 32768
// kopt: tune LANES = 32, 64, 128, 256, 512, 1024 if FITS
// kopt: tune VECTORS = 2, 1, 3, 4 if FITS
// kopt: tune ONCE = 0, 1 if FITS
// kopt: require !FITS || (cols <= 8 * LANES * VECTORS && (LANES == 32 || cols > 4 * LANES * VECTORS))
// kopt: let ROWS = LANES == 32 ? 4 : 1
// kopt: launch rmsnorm<<<ceil_div(rows, ROWS), ROWS * LANES>>>(x, weight, y, rows, cols, eps) if FITS
// kopt: launch rmsnorm_any<<<rows, 256>>>(x, weight, y, cols, eps) if !FITS
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
using Vec = kopt::Vec<bf16>;

__global__ void __launch_bounds__(ROWS * LANES)
rmsnorm(const bf16* __restrict__ x, const bf16* __restrict__ weight, bf16* __restrict__ y, int rows, int cols, float eps) {
    const size_t row = size_t(blockIdx.x) * ROWS + threadIdx.x / LANES;
    if (row >= rows) return;
    const auto column = [](int i) -> int { return 8 * (threadIdx.x % LANES + i * LANES); };
    Vec v[VECTORS] = {};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
        if (column(i) < cols) v[i] = kopt::load16<ONCE>(x + row * cols + column(i));

    float squares = 0.0f;
#pragma unroll
    for (int i = 0; i < 8 * VECTORS; ++i) squares += v[i / 8][i % 8] * v[i / 8][i % 8];
    const float scale = rsqrtf((LANES == 32 ? kopt::warp_reduce(squares) : kopt::block_reduce(squares)) / cols + eps);
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        if (column(i) >= cols) break;
        const Vec w = kopt::load16(weight + column(i));
        v[i].repack();
        kopt::store16<ONCE>(y + row * cols + column(i), Vec::of([&](int j) { return v[i][j] * scale * w[j]; }));
    }
}

__global__ void __launch_bounds__(256)
rmsnorm_any(const bf16* __restrict__ x, const bf16* __restrict__ weight, bf16* __restrict__ y, int cols, float eps) {
    x += size_t(blockIdx.x) * cols, y += size_t(blockIdx.x) * cols;
    float squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 256) squares += float(x[c]) * float(x[c]);
    const float scale = rsqrtf(kopt::block_reduce(squares) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += 256) y[c] = __float2bfloat16(float(x[c]) * scale * float(weight[c]));
}
