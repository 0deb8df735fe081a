// Fused residual add, layer norm and clip. Each row is read once.
//
// ROW_MODE   0: one row per block. 1, 2: four or two rows, the next prefetched into registers.
//            3: four rows, with an L2 prefetch two rows ahead. 4, 5: a ring of 2 or 3 bulk-copied rows.
// LOAD_HINT  0: plain. 1, 2: a long or short run of last rows is read evict-first. 3: x is read evict-first.
//
// kopt: tune ROW_MODE = 0, 1, 4, 3, 5, 2
// kopt: tune LOAD_HINT = 0, 1, 2, 3
// kopt: tune VECTORS = 2, 4
// kopt: tune STORE_HINT = 0, 1
// kopt: pick ROW_MODE = 4, LOAD_HINT = 0, VECTORS = 4, STORE_HINT = 0 if rows <= 1448
// kopt: pick ROW_MODE = 5, LOAD_HINT = 0, VECTORS = 2, STORE_HINT = 1 if cols <= 1254
// kopt: pick ROW_MODE = 0, LOAD_HINT = 0, VECTORS = 2, STORE_HINT = 0
// kopt: require STORE_HINT == 0 || LOAD_HINT == 0 || LOAD_HINT == 2
// kopt: let REPEAT = ROW_MODE == 0 ? 1 : (ROW_MODE == 2 ? 2 : 4)
// kopt: let RING_DEPTH = ROW_MODE == 5 ? 3 : 2
// kopt: let ALIGNED = cols % 4 == 0
// kopt: let CAPACITY = cols <= 256 ? 256 : (cols <= 768 ? 768 : (cols <= 2048 ? 2048 : (cols <= 4096 ? 4096 : 8192)))
// kopt: let BLOCK_SIZE = 32 * ceil_div(CAPACITY, 128 * VECTORS)
// kopt: let RESIDENT = SM_COUNT * min(8, 8192 / CAPACITY)
// kopt: let BLOCKS = ROW_MODE >= 4 ? ceil_div(rows, ceil_div(rows, RESIDENT)) : ceil_div(rows, REPEAT)
// kopt: let RING_BYTES = ROW_MODE >= 4 ? RING_DEPTH * CAPACITY * 8 : 0
// kopt: let LATE_ROW = LOAD_HINT == 1 ? max(0, rows - 5242880 / cols) : rows - min(rows / 2, 2621440 / cols)
// kopt: launch norm_rows<256><<<BLOCKS, BLOCK_SIZE, RING_BYTES>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit, LATE_ROW) if ALIGNED && CAPACITY == 256
// kopt: launch norm_rows<768><<<BLOCKS, BLOCK_SIZE, RING_BYTES>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit, LATE_ROW) if ALIGNED && CAPACITY == 768
// kopt: launch norm_rows<2048><<<BLOCKS, BLOCK_SIZE, RING_BYTES>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit, LATE_ROW) if ALIGNED && CAPACITY == 2048
// kopt: launch norm_rows<4096><<<BLOCKS, BLOCK_SIZE, RING_BYTES>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit, LATE_ROW) if ALIGNED && CAPACITY == 4096
// kopt: launch norm_rows<8192><<<BLOCKS, BLOCK_SIZE, RING_BYTES>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit, LATE_ROW) if ALIGNED && CAPACITY == 8192
// kopt: launch norm_any<32, 8><<<rows, 32>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols <= 256
// kopt: launch norm_any<256, 8><<<rows, 256>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols > 256 && cols <= 2048
// kopt: launch norm_any<512, 16><<<rows, 512>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols > 2048
#include <kopt.cuh>

using u64 = unsigned long long;

template <int CAP> struct Layout {
    static constexpr int threads = 32 * ((CAP + 128 * VECTORS - 1) / (128 * VECTORS));
    static constexpr int pieces = (CAP / 4 + threads - 1) / threads;
};

__device__ __forceinline__ u64 read_policy(bool evict_early) {
    u64 first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
    return evict_early ? first : normal;
}

__device__ __forceinline__ float4 load_stream(const float* p, u64 policy) {
    float4 v;
    if constexpr (LOAD_HINT == 0) {
        v = __ldg(reinterpret_cast<const float4*>(p));
    } else {
        asm volatile("ld.global.nc.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                     : "l"(p), "l"(policy));
    }
    return v;
}

__device__ __forceinline__ void store_stream(float* p, float4 v) {
    if constexpr (STORE_HINT == 0) {
        *reinterpret_cast<float4*>(p) = v;
    } else {
        __stcs(reinterpret_cast<float4*>(p), v);
    }
}

__device__ __forceinline__ unsigned smem_at(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

__device__ __forceinline__ void bulk_read(float* to, const float* from, unsigned bytes, unsigned bar, u64 policy) {
    if constexpr (LOAD_HINT == 0) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     ::"r"(smem_at(to)), "l"(from), "r"(bytes), "r"(bar) : "memory");
    } else {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
                     ::"r"(smem_at(to)), "l"(from), "r"(bytes), "r"(bar), "l"(policy) : "memory");
    }
}

__device__ __forceinline__ void bulk_prefetch(const float* from, unsigned bytes, u64 policy) {
    if constexpr (LOAD_HINT == 0) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
    } else {
        asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                     ::"l"(from), "r"(bytes), "l"(policy) : "memory");
    }
}

__device__ __forceinline__ void await_stage(unsigned bar, unsigned parity) {
    unsigned ready;
    do {
        asm volatile("{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\nselp.u32 %0, 1, 0, p;\n}"
                     : "=r"(ready) : "r"(bar), "r"(parity) : "memory");
    } while (!ready);
}

// One barrier. Successive calls must alternate between two arrays of parts.
template <int THREADS> __device__ __forceinline__ float row_sum(float v, float* parts) {
    constexpr int WARPS = THREADS / 32;
    v = kopt::warp_reduce(v);
    if constexpr (WARPS > 1) {
        const int lane = threadIdx.x % 32;
        if (lane == 0) parts[threadIdx.x / 32] = v;
        __syncthreads();
        if constexpr (WARPS <= 8) {
            v = parts[0];
#pragma unroll
            for (int w = 1; w < WARPS; ++w) v += parts[w];
        } else {
            v = kopt::warp_reduce(lane < WARPS ? parts[lane] : 0.0f);
        }
    } else {
        __syncwarp();
    }
    return v;
}

__device__ __forceinline__ float clip(float v, float limit) { return fminf(fmaxf(v, -limit), limit); }

template <int CAP>
__global__ void __launch_bounds__(Layout<CAP>::threads)
norm_rows(const float* __restrict__ x, const float* __restrict__ residual, const float* __restrict__ gain,
          const float* __restrict__ bias, float* __restrict__ y, int rows, int cols, float epsilon, float limit,
          int late) {
    constexpr int THREADS = Layout<CAP>::threads, PIECES = Layout<CAP>::pieces;
    constexpr bool BULK = ROW_MODE >= 4;
    constexpr bool KEEP = REPEAT > 1;  // gain and bias stay in registers
    extern __shared__ __align__(128) float staged[];
    __shared__ __align__(16) float parts[2][32];
    __shared__ __align__(8) u64 bars[RING_DEPTH];
    const auto column = [](int i) -> int { return 4 * (threadIdx.x + i * Layout<CAP>::threads); };
    const auto x_policy = [&](int at) -> u64 { return read_policy(LOAD_HINT == 3 || at >= late); };
    const auto r_policy = [&](int at) -> u64 { return read_policy(LOAD_HINT != 3 && at >= late); };
    const int stride = gridDim.x;

    float4 a[PIECES] = {}, r[PIECES] = {}, g[PIECES] = {}, b[PIECES] = {};
    const auto fetch = [&](int at) {
        const size_t start = size_t(at) * cols;
        const u64 px = x_policy(at), pr = r_policy(at);
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                a[i] = load_stream(x + start + column(i), px);
                r[i] = load_stream(residual + start + column(i), pr);
            }
        }
    };
    const auto fill = [&](int at, int slot) {
        if (at >= rows) return;
        const size_t start = size_t(at) * cols;
        const unsigned bar = smem_at(&bars[slot]);
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(cols * 8) : "memory");
        bulk_read(staged + slot * 2 * CAP, x + start, cols * 4, bar, x_policy(at));
        bulk_read(staged + slot * 2 * CAP + CAP, residual + start, cols * 4, bar, r_policy(at));
    };
    const auto look_ahead = [&](int at) {
        if (threadIdx.x == 0 && at < rows) {
            bulk_prefetch(x + size_t(at) * cols, cols * 4, x_policy(at));
            bulk_prefetch(residual + size_t(at) * cols, cols * 4, r_policy(at));
        }
    };

    int row = blockIdx.x;
    if constexpr (BULK) {
        if (threadIdx.x == 0) {
#pragma unroll
            for (int s = 0; s < RING_DEPTH; ++s)
                asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(smem_at(&bars[s])) : "memory");
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            fill(row, 0);
        }
    } else {
        fetch(row);
    }

    if constexpr (KEEP) {
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                g[i] = __ldg(reinterpret_cast<const float4*>(gain + column(i)));
                b[i] = __ldg(reinterpret_cast<const float4*>(bias + column(i)));
            }
        }
    } else if (blockIdx.x < 8) {
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                asm volatile("prefetch.global.L2 [%0];" ::"l"(gain + column(i)));
                asm volatile("prefetch.global.L2 [%0];" ::"l"(bias + column(i)));
            }
        }
    }

    if constexpr (BULK) {
        __syncthreads();
        if (threadIdx.x == 0) {
#pragma unroll
            for (int s = 1; s < RING_DEPTH; ++s) fill(row + s * stride, s);
        }
    }
    if constexpr (ROW_MODE == 3) look_ahead(row + stride);

    int stage = 0;
    unsigned parity = 0;
    while (true) {
        if constexpr (BULK) {
            await_stage(smem_at(&bars[stage]), parity);
            const float* from = staged + stage * 2 * CAP;
#pragma unroll
            for (int i = 0; i < PIECES; ++i) {
                a[i] = r[i] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
                if (column(i) < cols) {
                    a[i] = *reinterpret_cast<const float4*>(from + column(i));
                    r[i] = *reinterpret_cast<const float4*>(from + CAP + column(i));
                }
            }
        }

        float4 v[PIECES];
        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            v[i] = make_float4(a[i].x + r[i].x, a[i].y + r[i].y, a[i].z + r[i].z, a[i].w + r[i].w);
            sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
        }
        const int next = row + stride;
        const bool more = REPEAT > 1 && next < rows;
        if constexpr (!BULK) {
            if (more) fetch(next);
        }

        const float mean = row_sum<THREADS>(sum, parts[0]) / cols;

        // Past that barrier, every thread has read this stage.
        if constexpr (BULK) {
            if (threadIdx.x == 0) fill(row + RING_DEPTH * stride, stage);
            if (++stage == RING_DEPTH) stage = 0, parity ^= 1;
        }
        if constexpr (ROW_MODE == 3) look_ahead(next + stride);

        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            v[i].x -= mean, v[i].y -= mean, v[i].z -= mean, v[i].w -= mean;
            if (column(i) < cols) squares += (v[i].x * v[i].x + v[i].y * v[i].y) + (v[i].z * v[i].z + v[i].w * v[i].w);
        }
        const float scale = rsqrtf(row_sum<THREADS>(squares, parts[1]) / cols + epsilon);

        float* out = y + size_t(row) * cols;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                float4 gi, bi;
                if constexpr (KEEP) {
                    gi = g[i], bi = b[i];
                } else {
                    gi = __ldg(reinterpret_cast<const float4*>(gain + column(i)));
                    bi = __ldg(reinterpret_cast<const float4*>(bias + column(i)));
                }
                store_stream(out + column(i),
                             make_float4(clip(v[i].x * scale * gi.x + bi.x, limit), clip(v[i].y * scale * gi.y + bi.y, limit),
                                         clip(v[i].z * scale * gi.z + bi.z, limit), clip(v[i].w * scale * gi.w + bi.w, limit)));
            }
        }
        if (!more) break;
        row = next;
    }
}

template <int THREADS, int PIECES>
__global__ void __launch_bounds__(THREADS)
norm_any(const float* __restrict__ x, const float* __restrict__ residual, const float* __restrict__ gain,
         const float* __restrict__ bias, float* __restrict__ y, int cols, float epsilon, float limit) {
    __shared__ __align__(16) float parts[2][32];
    const size_t start = size_t(blockIdx.x) * cols;
    float v[PIECES];
    float sum = 0.0f, squares = 0.0f;
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
        const int c = threadIdx.x + i * THREADS;
        v[i] = c < cols ? x[start + c] + residual[start + c] : 0.0f;
        sum += v[i];
    }
    const float mean = row_sum<THREADS>(sum, parts[0]) / cols;
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
        const int c = threadIdx.x + i * THREADS;
        v[i] -= mean;
        if (c < cols) squares += v[i] * v[i];
    }
    const float scale = 1.0f / sqrtf(row_sum<THREADS>(squares, parts[1]) / cols + epsilon);
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
        const int c = threadIdx.x + i * THREADS;
        if (c < cols) y[start + c] = clip(v[i] * scale * gain[c] + bias[c], limit);
    }
}
