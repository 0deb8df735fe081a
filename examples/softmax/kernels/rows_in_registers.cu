// Each row is read once, into a block's registers.
//
// Layout  x and y are (rows, cols), row-major. Any cols: a row's unaligned ends go one by one.
// Idea    Short rows leave room for many blocks on an SM, which hide each other's loads. A long row
//         fills the SM, so its block stays, and fetches its next row to shared memory meanwhile.
//         From Hopper on, a cluster of small blocks can share a long row instead.
// Bound   Memory, 4 * rows * cols bytes per call.
//
// kopt: let LONG = cols > 8192 && cols <= 57344 && 2 * cols + 1024 <= MAX_SHARED
// kopt: tune THREADS = 256, 128, 512 if cols <= 8192
// kopt: tune VECTORS = 2, 1, 4, 8 if cols <= 8192
// kopt: tune CLUSTER = 1, 4, 2, 8 if LONG && ARCH >= 90
// kopt: tune LONG_THREADS = 1024, 512, 256, 128 if LONG
// kopt: tune ONCE = 0, 1
// kopt: require 512 <= CLUSTER * LONG_THREADS && CLUSTER * LONG_THREADS <= 2048
// kopt: require cols > 8192 || cols <= 8 * THREADS * VECTORS
// kopt: launch softmax_short<<<rows, THREADS>>>(x, y, cols) if cols <= 8192
// kopt: launch softmax_long<<<min(rows, SM_COUNT), LONG_THREADS, 16 * (cols / 8)>>>(x, y, rows, cols) if LONG && CLUSTER == 1
// kopt: launch softmax_cluster<<<rows * CLUSTER, LONG_THREADS>>>(x, y, cols) cluster(CLUSTER, 1, 1) if LONG && CLUSTER > 1
// kopt: launch softmax_twice<<<rows, 1024>>>(x, y, cols) if cols > 8192 && !LONG
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
using Vec = kopt::Vec<bf16>;

#if CLUSTER > 1
// Each block posts its part to all. The caller has arrived at the cluster's barrier, to show that it runs.
__device__ __forceinline__ void across_cluster(kopt::Softmax& row) {
    __shared__ float2 parts[CLUSTER];
    asm volatile("barrier.cluster.wait;" ::: "memory");
    if (threadIdx.x < CLUSTER)
        asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; st.shared::cluster.v2.f32 [twin], {%2, %3}; }"
                     ::"r"(kopt::shared_address(parts + blockIdx.x % CLUSTER)), "r"(threadIdx.x), "f"(row.top), "f"(row.sum) : "memory");
    kopt::cluster_sync();
    const float2 part = parts[threadIdx.x % CLUSTER];
    row.top = part.x, row.sum = part.y;
    row.raise(kopt::warp_reduce<CLUSTER>(row.top, kopt::Max{}));
    row.sum = kopt::warp_reduce<CLUSTER>(row.sum);
}
#endif

// Vector i of this thread is number first + i * SPAN of the row.
template <int SPAN, bool CLUSTERED = false, int COUNT>
__device__ __forceinline__ void finish(Vec (&v)[COUNT], int first, float loose, kopt::Cut cut, bf16* y, int cols) {
    kopt::Softmax row;
    row.add(v);
    row.add(loose);
    row.across_block();
#if CLUSTER > 1
    if (CLUSTERED) across_cluster(row);
#endif
    const float shift = -__log2f(row.sum);
    const auto result = [&](float value) { return kopt::exp2_fast(fmaf(value - row.top, kopt::LOG2_E, shift)); };
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const int at = first + i * SPAN;
        v[i].repack();
        if (at < cut.vectors) kopt::store16<ONCE>(y + cut.head + 8 * at, Vec::of([&](int j) { return result(v[i][j]); }));
    }
    if (cut.loose < cols) y[cut.loose] = __float2bfloat16(result(loose));
}

__device__ __forceinline__ bf16 loose_of(const bf16* x, kopt::Cut cut, int cols) {
    return cut.loose < cols ? x[cut.loose] : __float2bfloat16(-INFINITY);
}

__global__ void __launch_bounds__(THREADS) softmax_short(const bf16* __restrict__ x, bf16* __restrict__ y, int cols) {
    const size_t start = size_t(blockIdx.x) * cols;
    const kopt::Cut cut(x + start, cols);
    Vec v[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const int at = threadIdx.x + i * THREADS;
        v[i] = Vec::all(-INFINITY);
        if (at < cut.vectors) v[i] = kopt::load16<ONCE>(x + start + cut.head + 8 * at);
    }
    finish<THREADS>(v, threadIdx.x, loose_of(x + start, cut, cols), cut, y + start, cols);
}

// A thread reads back only what it fetched itself, so the buffer needs no barrier.
__global__ void __launch_bounds__(LONG_THREADS, 1)
softmax_long(const bf16* __restrict__ x, bf16* __restrict__ y, int rows, int cols) {
    extern __shared__ __align__(16) bf16 next[];
    constexpr int COUNT = 57344 / 8 / LONG_THREADS;
    const auto fetch = [&](const bf16* from) {
        const kopt::Cut cut(from, cols);
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const int at = threadIdx.x + i * LONG_THREADS;
            if (at < cut.vectors) kopt::cp_async(next + 8 * at, from + cut.head + 8 * at);
        }
        kopt::cp_async_commit();
        return loose_of(from, cut, cols);
    };
    bf16 coming = fetch(x + size_t(blockIdx.x) * cols);
    for (size_t row = blockIdx.x; row < rows; row += gridDim.x) {
        const kopt::Cut cut(x + row * cols, cols);
        const float loose = coming;
        Vec v[COUNT];
        kopt::cp_async_wait<0>();
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
            const int at = threadIdx.x + i * LONG_THREADS;
            v[i] = Vec::all(-INFINITY);
            if (at < cut.vectors) v[i] = kopt::load16(next + 8 * at);
        }
        if (row + gridDim.x < rows) coming = fetch(x + (row + gridDim.x) * cols);
        finish<LONG_THREADS>(v, threadIdx.x, loose, cut, y + row * cols, cols);
    }
}

#if CLUSTER > 1
__global__ void __launch_bounds__(LONG_THREADS) softmax_cluster(const bf16* __restrict__ x, bf16* __restrict__ y, int cols) {
    constexpr int SPAN = CLUSTER * LONG_THREADS, COUNT = (57344 / 8 + SPAN - 1) / SPAN;
    const size_t start = size_t(blockIdx.x / CLUSTER) * cols;
    const int first = blockIdx.x % CLUSTER * LONG_THREADS + threadIdx.x;
    kopt::Cut cut(x + start, cols);
    if (first >= LONG_THREADS) cut.loose = cols;
    asm volatile("barrier.cluster.arrive.relaxed;");
    Vec v[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        v[i] = Vec::all(-INFINITY);
        if (first + i * SPAN < cut.vectors) v[i] = kopt::load16<ONCE>(x + start + cut.head + 8 * (first + i * SPAN));
    }
    finish<SPAN, true>(v, first, loose_of(x + start, cut, cols), cut, y + start, cols);
}
#endif

// For rows that fit nowhere. The second read finds them in L2.
__global__ void __launch_bounds__(1024) softmax_twice(const bf16* __restrict__ x, bf16* __restrict__ y, int cols) {
    x += size_t(blockIdx.x) * cols, y += size_t(blockIdx.x) * cols;
    const kopt::Cut cut(x, cols);
    const float loose = loose_of(x, cut, cols);
    kopt::Softmax row;
    row.add(loose);
    for (int at = threadIdx.x; at < cut.vectors; at += 1024) {
        const Vec v[1] = {kopt::load16(x + cut.head + 8 * at)};
        row.add(v);
    }
    row.across_block();
    const float scale = 1.0f / row.sum;
    for (int at = threadIdx.x; at < cut.vectors; at += 1024) {
        const Vec v = kopt::load16(x + cut.head + 8 * at);
        kopt::store16<ONCE>(y + cut.head + 8 * at, Vec::of([&](int j) { return row.weight(v[j]) * scale; }));
    }
    if (cut.loose < cols) y[cut.loose] = __float2bfloat16(row.weight(loose) * scale);
}
