// A block per row, with 16-byte accesses and one pass for the statistics.
//
// Layout  x and y are (rows, cols), row-major. Any cols: a row's unaligned ends go one by one.
// Idea    Each thread keeps a running maximum and a sum scaled to it, so the row is read twice, not
//         three times, and the second read finds it in cache.
// Bound   Memory, 4 * rows * cols bytes per call.
//
// kopt: tune THREADS = 256, 128, 512, 1024
// kopt: pick THREADS = 1024 if cols > 16384
// kopt: launch softmax<<<rows, THREADS>>>(x, y, cols)
#include <cfloat>
#include <cuda_bf16.h>

// The sum of exp(v - top) over some values v, whose maximum is top.
struct Running {
    float top, sum;

    __device__ void merge(Running other) {
        const float higher = fmaxf(top, other.top);
        sum = sum * __expf(top - higher) + other.sum * __expf(other.top - higher);
        top = higher;
    }
};

__device__ Running across_warp(Running mine) {
    for (int step = 16; step > 0; step /= 2)
        mine.merge({__shfl_xor_sync(0xffffffff, mine.top, step), __shfl_xor_sync(0xffffffff, mine.sum, step)});
    return mine;
}

// A bfloat16 is the upper half of a float.
__device__ void unpack(uint4 packed, float (&v)[8]) {
    const unsigned pairs[4] = {packed.x, packed.y, packed.z, packed.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        v[2 * i] = __uint_as_float(pairs[i] << 16);
        v[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000u);
    }
}

__device__ unsigned pack(float low, float high) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return __bfloat16_as_ushort(pair.x) | unsigned(__bfloat16_as_ushort(pair.y)) << 16;
}

extern "C" __global__ void __launch_bounds__(THREADS)
softmax(const __nv_bfloat16* __restrict__ x, __nv_bfloat16* __restrict__ y, int cols) {
    const size_t start = size_t(blockIdx.x) * cols;
    const int head = min(cols, int((8 - start % 8) % 8)), vectors = (cols - head) / 8;
    const uint4* in = reinterpret_cast<const uint4*>(x + start + head);
    uint4* out = reinterpret_cast<uint4*>(y + start + head);
    // The first threads also take one element each from the row's head or tail.
    const int thread = threadIdx.x, loose = thread < head ? thread : thread + 8 * vectors;
    const float extra = loose < cols ? __bfloat162float(x[start + loose]) : -FLT_MAX;

    Running mine = {fmaxf(extra, -FLT_MAX), loose < cols && extra > -FLT_MAX ? 1.0f : 0.0f};
    float v[8];
    for (int i = thread; i < vectors; i += THREADS) {
        unpack(in[i], v);
        float top = mine.top;
#pragma unroll
        for (int j = 0; j < 8; ++j) top = fmaxf(top, v[j]);
        mine = {top, mine.sum * __expf(mine.top - top)};
#pragma unroll
        for (int j = 0; j < 8; ++j) mine.sum += __expf(v[j] - top);
    }

    __shared__ Running warps[THREADS / 32];
    mine = across_warp(mine);
    if (thread % 32 == 0) warps[thread / 32] = mine;
    __syncthreads();
    const Running row = across_warp(thread % 32 < THREADS / 32 ? warps[thread % 32] : Running{-FLT_MAX, 0.0f});

    const float scale = 1.0f / row.sum;
    const auto result = [&](float value) { return __expf(value - row.top) * scale; };
    if (loose < cols) y[start + loose] = __float2bfloat16(result(extra));
    for (int i = thread; i < vectors; i += THREADS) {
        unpack(in[i], v);
        out[i] = make_uint4(pack(result(v[0]), result(v[1])), pack(result(v[2]), result(v[3])),
                            pack(result(v[4]), result(v[5])), pack(result(v[6]), result(v[7])));
    }
}
