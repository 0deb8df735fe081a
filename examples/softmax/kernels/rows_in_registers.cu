// Each row is read once, into a block's registers.
//
// Layout  x and y are (rows, cols), row-major. Any cols: a row's unaligned ends go one by one.
// Idea    Short rows leave room for many blocks on an SM, which hide each other's loads. A long row
//         fills the SM, so its block stays, and fetches its next row to shared memory meanwhile.
// Bound   Memory, 4 * rows * cols bytes per call.
//
// kopt: let LONG = cols > 8192 && cols <= 57344 && 2 * cols + 1024 <= MAX_SHARED
// kopt: tune THREADS = 256, 128, 512 if cols <= 8192
// kopt: tune VECTORS = 2, 1, 4, 8 if cols <= 8192
// kopt: tune LONG_THREADS = 1024, 512 if LONG
// kopt: tune ONCE = 1, 0
// kopt: require cols > 8192 || cols <= 8 * THREADS * VECTORS
// kopt: launch softmax_short<<<rows, THREADS>>>(x, y, cols) if cols <= 8192
// kopt: launch softmax_long<<<min(rows, SM_COUNT), LONG_THREADS, 16 * (cols / 8)>>>(x, y, rows, cols) if LONG
// kopt: launch softmax_twice<<<rows, 1024>>>(x, y, cols) if cols > 8192 && !LONG
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
using Vec = kopt::Vec<bf16>;

// Vector i of this thread is number threadIdx.x + i * SPAN of the row.
template <int SPAN, int COUNT>
__device__ __forceinline__ void finish(Vec (&v)[COUNT], float loose, kopt::Cut cut, bf16* y, int cols) {
    kopt::Softmax row;
    row.add(v);
    row.add(loose);
    row.across_block();
    const float shift = -__log2f(row.sum);
    const auto result = [&](float value) { return kopt::exp2_fast(fmaf(value - row.top, kopt::LOG2_E, shift)); };
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const int at = threadIdx.x + i * SPAN;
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
    finish<THREADS>(v, loose_of(x + start, cut, cols), cut, y + start, cols);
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
        finish<LONG_THREADS>(v, loose, cut, y + row * cols, cols);
    }
}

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
