// A block per row, in one pass.
//
// Layout  x is (rows, cols), row-major. Any cols: a row's unaligned ends go one by one.
// Idea    An online softmax needs no second read. Each thread has UNROLL loads in flight.
// Bound   Memory, 2 * rows * cols bytes per call.
//
// kopt: tune THREADS = 256, 512, 128, 1024
// kopt: tune UNROLL = 2, 4, 8
// kopt: tune ONCE = 0, 1
// kopt: launch cross_entropy<<<rows, THREADS>>>(x, target, loss, cols)
#include <kopt.cuh>

__global__ void __launch_bounds__(THREADS)
cross_entropy(const __nv_bfloat16* __restrict__ x, const int64_t* __restrict__ target, float* __restrict__ loss, int cols) {
    using Vec = kopt::Vec<__nv_bfloat16>;
    x += size_t(blockIdx.x) * cols;
    const kopt::Cut cut(x, cols);
    const float loose = cut.loose < cols ? float(x[cut.loose]) : -INFINITY;
    const bool writer = threadIdx.x == THREADS - 1;
    const float picked = writer ? float(x[target[blockIdx.x]]) : 0.0f;

    kopt::Softmax row;
#pragma unroll 1
    for (int at = threadIdx.x; at < cut.vectors; at += UNROLL * THREADS) {
        Vec v[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; ++i) {
            v[i] = Vec::all(-INFINITY);
            if (at + i * THREADS < cut.vectors) v[i] = kopt::load16<ONCE>(x + cut.head + 8 * (at + i * THREADS));
        }
        row.add(v);
    }
    row.add(loose);
    row.across_block();
    if (writer) loss[blockIdx.x] = row.top - picked + logf(row.sum);
}
