// Attention for one new token, over a cache with a mask
//
// Layout  The queries are (batch, heads, 1, DIM), and the keys and values (batch, cache_heads, keys, DIM).
// Idea    DIM / 8 lanes take a key, with 16 bytes each, and keep an online softmax of their own. A short cache is
//         then loaded all at once, in one launch. Blocks share out a longer one, as in the built-in decode-attention.
//         The heads of a group meet their shared keys in L2.
// Bound   Latency while the cache is short, and then memory.
//
// kopt: tune THREADS = 256, 512, 128
// kopt: tune UNROLL = 8, 4
// kopt: tune BLOCKS_PER_SM = 2, 0, 4
// kopt: let DIM = $dim
// kopt: require THREADS >= DIM
// kopt: let SPLITS = max(1, min(BLOCKS_PER_SM * SM_COUNT / ($batch * $heads), $keys * DIM / (8 * THREADS * UNROLL)))
// kopt: scratch float parts[$batch * $heads * SPLITS * (DIM + 2)]
// kopt: launch attend<<<dim3($batch * $heads, SPLITS), THREADS>>>($arguments, parts)
// kopt: launch merge_splits<<<$batch * $heads, DIM>>>(parts, out, SPLITS) if SPLITS > 1
#include <kopt.cuh>

using Half = $type;
using Vec = kopt::Vec<Half>;
constexpr int LANES = DIM / 8, AT_ONCE = THREADS / LANES;

// One query's sums over some keys, relative to its greatest score there.
struct Part {
    float top, sum, out[DIM];
};

// This thread's element of several parts as one.
struct Merged {
    kopt::Softmax softmax;
    float out = 0.0f;

    __device__ __forceinline__ Merged(const Part* parts, int count) {
        for (int i = 0; i < count; ++i) softmax.top = fmaxf(softmax.top, parts[i].top);
        for (int i = 0; i < count; ++i) {
            const float weight = softmax.weight(parts[i].top);
            softmax.sum += parts[i].sum * weight, out += parts[i].out[threadIdx.x] * weight;
        }
    }
    __device__ __forceinline__ Half result() const { return Half(softmax.sum == 0.0f ? out : out / softmax.sum); }
};

__global__ void __launch_bounds__(THREADS)
attend($parameters, Part* __restrict__ parts) {
    const int heads = $heads, keys = $keys, batch = blockIdx.x / heads, head = blockIdx.x % heads, d = threadIdx.x % LANES * 8;
    const int begin = int(1ll * keys * blockIdx.y / gridDim.y), end = int(1ll * keys * (blockIdx.y + 1) / gridDim.y);
    const size_t start = size_t(batch * $cache_heads + head / (heads / $cache_heads)) * keys * DIM + d;
    const Vec query = kopt::load16($query + size_t(blockIdx.x) * DIM + d);
    kopt::Softmax softmax;
    float sums[8] = {};
    for (int first = begin; first < end; first += AT_ONCE * UNROLL) {
        Vec key[UNROLL], value[UNROLL];
        float scores[UNROLL], top = -FLT_MAX;
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            const int at = min(first + u * AT_ONCE + int(threadIdx.x) / LANES, end - 1);
            key[u] = kopt::load16($key + start + size_t(at) * DIM), value[u] = kopt::load16($value + start + size_t(at) * DIM);
            scores[u] = $bias;
        }
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            float dot = 0.0f;
#pragma unroll
            for (int i = 0; i < 8; ++i) dot += query[i] * key[u][i];
            scores[u] += kopt::warp_reduce<LANES>(dot) * $scale;
            if (first + u * AT_ONCE + int(threadIdx.x) / LANES >= end) scores[u] = -INFINITY;
            top = fmaxf(top, scores[u]);
        }
        const float old_top = softmax.top;
        softmax.raise(top);
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] *= softmax.weight(old_top);
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            const float weight = softmax.weight(scores[u]);
            softmax.sum += weight;
#pragma unroll
            for (int i = 0; i < 8; ++i) sums[i] += weight * value[u][i];
        }
    }

    // A warp's keys become one part, and then the block's.
    __shared__ Part of_warps[THREADS / 32];
    const float own_top = softmax.top;
    softmax.raise(kopt::warp_reduce(own_top, kopt::Max{}));
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] *= softmax.weight(own_top);
#pragma unroll
    for (int step = LANES; step < 32; step *= 2) {
        softmax.sum += __shfl_xor_sync(0xffffffff, softmax.sum, step);
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] += __shfl_xor_sync(0xffffffff, sums[i], step);
    }
    Part& own = of_warps[threadIdx.x / 32];
    if (threadIdx.x % 32 == 0) own.top = softmax.top, own.sum = softmax.sum;
#pragma unroll
    for (int i = 0; i < 8; ++i)
        if (threadIdx.x % 32 < LANES) own.out[d + i] = sums[i];
    __syncthreads();
    if (threadIdx.x >= DIM) return;
    const Merged merged(of_warps, THREADS / 32);
    Part& part = parts[blockIdx.x * gridDim.y + blockIdx.y];
    if (gridDim.y == 1) out[size_t(blockIdx.x) * DIM + threadIdx.x] = merged.result();
    else part.out[threadIdx.x] = merged.out;
    if (gridDim.y > 1 && threadIdx.x == 0) part.top = merged.softmax.top, part.sum = merged.softmax.sum;
}

__global__ void merge_splits(const Part* __restrict__ parts, Half* __restrict__ out, int splits) {
    out[size_t(blockIdx.x) * DIM + threadIdx.x] = Merged(parts + size_t(blockIdx.x) * splits, splits).result();
}
