// Fused residual add, layer norm and clip. Each row is read once, into registers. A block takes
// one row, or several in turn, loading the next while it reduces the current one.
//
// kopt: tune LOAD_HINT = 0, 1
// kopt: tune VECTORS = 2, 4, 3, 1
// kopt: tune REPEAT = 1, 4, 2, 8
// kopt: tune STORE_HINT = 0, 1
// kopt: pick LOAD_HINT = 1, VECTORS = 2, REPEAT = 4, STORE_HINT = 1 if rows <= 1448
// kopt: pick LOAD_HINT = 1, VECTORS = 2, REPEAT = 8, STORE_HINT = 0 if cols <= 1254
// kopt: pick LOAD_HINT = 0, VECTORS = 2, REPEAT = 1, STORE_HINT = 0
// kopt: let ALIGNED = cols % 4 == 0
// kopt: let CAPACITY = cols <= 256 ? 256 : (cols <= 768 ? 768 : (cols <= 2048 ? 2048 : (cols <= 4096 ? 4096 : 8192)))
// kopt: let BLOCK_SIZE = min(1024, 32 * ceil_div(CAPACITY, 128 * VECTORS))
// kopt: let BLOCKS = ceil_div(rows, REPEAT)
// kopt: launch norm_rows<768, true><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if cols == 768
// kopt: launch norm_rows<2048, true><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if cols == 2048
// kopt: launch norm_rows<8192, true><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if cols == 8192
// kopt: launch norm_rows<256, false><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && CAPACITY == 256
// kopt: launch norm_rows<768, false><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && CAPACITY == 768 && cols < 768
// kopt: launch norm_rows<2048, false><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && CAPACITY == 2048 && cols < 2048
// kopt: launch norm_rows<4096, false><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && CAPACITY == 4096
// kopt: launch norm_rows<8192, false><<<BLOCKS, BLOCK_SIZE>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && CAPACITY == 8192 && cols < 8192
// kopt: launch norm_any<32, 8><<<rows, 32>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols <= 256
// kopt: launch norm_any<256, 8><<<rows, 256>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols > 256 && cols <= 2048
// kopt: launch norm_any<512, 16><<<rows, 512>>>(x, residual, gain, bias, y, cols, epsilon, limit) if !ALIGNED && cols > 2048
#include <kopt.cuh>

template <int CAP> struct Layout {
    static constexpr int wanted = 32 * ((CAP + 128 * VECTORS - 1) / (128 * VECTORS));
    static constexpr int threads = wanted < 1024 ? wanted : 1024;
    static constexpr int pieces = (CAP / 4 + threads - 1) / threads;
};

__device__ __forceinline__ float4 load_stream(const float* p) {
    float4 v;
    if constexpr (LOAD_HINT == 0) {
        v = __ldg(reinterpret_cast<const float4*>(p));
    } else if constexpr (LOAD_HINT == 1) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                     : "l"(p), "l"(policy));
    } else if constexpr (LOAD_HINT == 2) {
        asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
                     : "l"(p));
    } else {
        v = __ldcg(reinterpret_cast<const float4*>(p));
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
    }
    return v;
}

__device__ __forceinline__ float clip(float v, float limit) { return fminf(fmaxf(v, -limit), limit); }

template <int CAP, bool EXACT>
__global__ void __launch_bounds__(Layout<CAP>::threads)
norm_rows(const float* __restrict__ x, const float* __restrict__ residual, const float* __restrict__ gain,
          const float* __restrict__ bias, float* __restrict__ y, int rows, int width, float epsilon, float limit) {
    constexpr int THREADS = Layout<CAP>::threads, PIECES = Layout<CAP>::pieces;
    const int cols = EXACT ? CAP : width;
    const float per_column = 1.0f / cols;
    __builtin_assume(threadIdx.x < THREADS);
    constexpr bool KEEP = REPEAT > 1 && PIECES <= 4;  // gain and bias stay in registers
    __shared__ __align__(16) float parts[2][32];
    const auto column = [](int i) -> int { return 4 * (threadIdx.x + i * Layout<CAP>::threads); };

    float4 a[PIECES] = {}, r[PIECES] = {}, g[PIECES] = {}, b[PIECES] = {};
    const auto fetch = [&](int at) {
        const size_t start = size_t(at) * cols;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                a[i] = load_stream(x + start + column(i));
                r[i] = load_stream(residual + start + column(i));
            }
        }
    };

    int row = blockIdx.x;
    fetch(row);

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

    while (true) {
        float4 v[PIECES];
        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            v[i] = make_float4(a[i].x + r[i].x, a[i].y + r[i].y, a[i].z + r[i].z, a[i].w + r[i].w);
            sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
        }
        const int next = row + gridDim.x;
        const bool more = REPEAT > 1 && next < rows;
        if (more) fetch(next);

        const float mean = row_sum<THREADS>(sum, parts[0]) / cols;
        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            v[i].x -= mean, v[i].y -= mean, v[i].z -= mean, v[i].w -= mean;
            if (column(i) < cols) squares += (v[i].x * v[i].x + v[i].y * v[i].y) + (v[i].z * v[i].z + v[i].w * v[i].w);
        }
        const float scale = rsqrtf(row_sum<THREADS>(squares, parts[1]) * per_column + epsilon);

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
