// Blocks sum interleaved tiles, and one more block sums their sums.
//
// Layout  x is (n). Any n.
// Idea    Each thread has UNROLL 16-byte loads in flight. With no atomics, the result repeats bit for bit.
// Bound   Memory, 4 * n bytes per call.
//
// kopt: tune THREADS = 512, 256, 1024
// kopt: tune UNROLL = 4, 2, 8
// kopt: tune WAVES = 16, 1, 4, 8
// kopt: tune ONCE = 0, 1
// kopt: let BLOCKS = min(ceil_div(n, 4 * UNROLL * THREADS), WAVES * SM_COUNT * 2048 / THREADS)
// kopt: scratch float parts[BLOCKS]
// kopt: launch sum_tiles<<<BLOCKS, THREADS>>>(x, parts, n) if BLOCKS > 1
// kopt: launch sum_parts<<<1, 1024>>>(parts, total, BLOCKS) if BLOCKS > 1
// kopt: launch sum_tiles<<<1, THREADS>>>(x, total, n) if BLOCKS == 1
#include <kopt.cuh>

__global__ void __launch_bounds__(THREADS) sum_tiles(const float* __restrict__ x, float* __restrict__ sums, int n) {
    constexpr int TILE = 4 * UNROLL * THREADS;
    float sum = 0.0f;
    for (long long start = 1ll * blockIdx.x * TILE; start < n; start += 1ll * gridDim.x * TILE) {
        kopt::Vec<float> v[UNROLL];
        const long long mine = start + 4 * threadIdx.x;
        if (start + TILE <= n) {
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) v[i] = kopt::load16<ONCE>(x + mine + 4 * THREADS * i);
        } else {
#pragma unroll
            for (int i = 0; i < UNROLL; ++i) v[i] = kopt::load16(x + mine + 4 * THREADS * i, n - mine - 4 * THREADS * i);
        }
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) sum += (v[i][0] + v[i][1]) + (v[i][2] + v[i][3]);
    }
    sum = kopt::block_reduce(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

// The card is idle but for this block, so it asks for all that it can at once.
__global__ void __launch_bounds__(1024) sum_parts(const float* __restrict__ parts, float* __restrict__ total, int n) {
    float sum = 0.0f;
#pragma unroll 1
    for (int start = threadIdx.x; start < n; start += 10 * 1024) {
        float v[10];
#pragma unroll
        for (int i = 0; i < 10; ++i) v[i] = start + 1024 * i < n ? parts[start + 1024 * i] : 0.0f;
#pragma unroll
        for (int i = 0; i < 10; ++i) sum += v[i];
    }
    sum = kopt::block_reduce(sum);
    if (threadIdx.x == 0) *total = sum;
}
