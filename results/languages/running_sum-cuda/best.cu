// kopt: tune THREADS = 512, 1024, 256
// kopt: tune LOAD_MODE = 0, 1, 2, 3
// kopt: tune STORE_MODE = 0, 1
// kopt: tune PAD_KB = 0, 60, 100
// kopt: launch scan_rows<<<2048, THREADS, PAD_KB * 1024>>>(x, out)
#ifndef THREADS
#define THREADS 512
#endif
#ifndef LOAD_MODE
#define LOAD_MODE 0
#endif
#ifndef STORE_MODE
#define STORE_MODE 0
#endif
#ifndef PAD_KB
#define PAD_KB 0
#endif

__device__ __forceinline__ float4 load_piece(const float4* p) {
    float4 v;
    if (LOAD_MODE == 0) {
        asm volatile("ld.global.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p));
    } else if (LOAD_MODE == 1) {
        asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p));
    } else if (LOAD_MODE == 2) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.f32 {%0,%1,%2,%3}, [%4], %5;"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p), "l"(policy));
    } else {
        asm volatile("ld.global.cg.v4.f32 {%0,%1,%2,%3}, [%4];"
                     : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(p));
    }
    return v;
}

__device__ __forceinline__ void store_piece(float4* p, float4 v) {
    if (STORE_MODE == 0) {
        *p = v;
    } else {
        asm volatile("st.global.cs.v4.f32 [%0], {%1,%2,%3,%4};"
                     :: "l"(p), "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w) : "memory");
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, (THREADS == 1024 ? 2 : THREADS == 512 ? 3 : 4))
scan_rows(const float* __restrict__ x, float* __restrict__ out) {
    constexpr int V = 2048 / THREADS;
    constexpr int WARPS = THREADS / 32;
    constexpr unsigned FULL = 0xffffffffu;
    __shared__ float totals[WARPS];

    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const unsigned first = blockIdx.x * 2048u + warp * (32 * V) + lane;
    const float4* src = reinterpret_cast<const float4*>(x) + first;
    float4* dst = reinterpret_cast<float4*>(out) + first;

    float4 v[V];
#pragma unroll
    for (int i = 0; i < V; ++i) v[i] = load_piece(src + 32 * i);

    float s[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
        v[i].y += v[i].x;
        v[i].z += v[i].y;
        v[i].w += v[i].z;
        s[i] = v[i].w;
    }
#pragma unroll
    for (int d = 1; d < 32; d <<= 1) {
#pragma unroll
        for (int i = 0; i < V; ++i) {
            const float t = __shfl_up_sync(FULL, s[i], d);
            if (lane >= d) s[i] += t;
        }
    }

    // Rotate by one lane: lane 0 gets the segment's total, the others their exclusive prefix.
    float carry = 0.0f;
#pragma unroll
    for (int i = 0; i < V; ++i) {
        const float before = __shfl_sync(FULL, s[i], (lane + 31) & 31);
        const float total = __shfl_sync(FULL, s[i], 31);
        s[i] = lane ? carry + before : carry;
        carry += total;
    }
    if (lane == 0) totals[warp] = carry;
    __syncthreads();

    float base = lane < warp ? totals[lane] : 0.0f;
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) base += __shfl_xor_sync(FULL, base, d);

#pragma unroll
    for (int i = 0; i < V; ++i) {
        const float o = base + s[i];
        store_piece(dst + 32 * i, make_float4(v[i].x + o, v[i].y + o, v[i].z + o, v[i].w + o));
    }
}
