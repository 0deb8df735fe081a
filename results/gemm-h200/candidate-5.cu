// kopt: tune SWP = 1, 0
// kopt: tune BN = 256, 192
// kopt: tune FUSE = 0, 1
// kopt: tune BGP = 0, 1
// kopt: tune GRP = 8, 11, 16
// kopt: tune TAILK = 0, 8, 11
// kopt: tune LATE = 0, 1
// kopt: tune HINT = 0, 1, 2
// kopt: tune CWIN = 4, 8
// kopt: pick SWP = 0, BN = 256, FUSE = 0, BGP = 0, GRP = 8, TAILK = 0, LATE = 0, HINT = 0, CWIN = 4 if N <= 1773
// kopt: pick SWP = 1, BN = 192, FUSE = 1, BGP = 1, GRP = 16, TAILK = 0, LATE = 0, HINT = 0, CWIN = 4 if K <= 1254
// kopt: pick SWP = 1, BN = 256, FUSE = 1, BGP = 1, GRP = 11, TAILK = 8, LATE = 1, HINT = 0, CWIN = 4 if N > 4096
// kopt: pick SWP = 1, BN = 256, FUSE = 0, BGP = 0, GRP = 8, TAILK = 0, LATE = 0, HINT = 0, CWIN = 4
// kopt: require (SWP == 1 || N <= 1773) && (BN == 256 || (K <= 1254 && SWP == 1)) && (FUSE == 0 || (SWP == 1 && N > 1773)) && (BGP == 0 || FUSE == 1) && (BGP == 1 || GRP == 8) && (TAILK == 0 || (FUSE == 1 && N > 4096)) && (SWP == 0 || (HINT == 0 && CWIN == 4))
// kopt: let FASTP = (K % 4 == 0) && (N % 4 == 0) && (K >= 32) && (N >= 32)
// kopt: let ONEK = (FUSE == 1) && (SWP == 1) && (K <= 2048)
// kopt: let KPAD = ceil_div(K, 32) * 32
// kopt: let NPAD = ceil_div(N, 16) * 16
// kopt: let SDIM = SWP * M + (1 - SWP) * NPAD
// kopt: let RDIM = SWP * N + (1 - SWP) * M
// kopt: let TPROW = max(32, next_pow2(ceil_div(K, 32)))
// kopt: let NBLKA = ceil_div(M, 512 / TPROW)
// kopt: let NTR = ceil_div(RDIM, 256)
// kopt: let NTS = ceil_div(SDIM, BN)
// kopt: let NTILE = NTR * NTS
// kopt: let NCLUS = min(SM_COUNT / 2, NTILE)
// kopt: let REMALL = NTILE % NCLUS
// kopt: let REMOK = (TAILK > 0) && (NTILE >= 2 * NCLUS) && ((NCLUS - REMALL) * 4 >= REMALL) && (K >= TAILK * 160)
// kopt: let REMT = REMALL * REMOK
// kopt: let PREROW = min(M, ceil_div(NCLUS, min(GRP, NTR)) * BN + (1 - BGP) * M)
// kopt: scratch float Sp[SDIM * KPAD]
// kopt: scratch float scl[SDIM + 288]
// kopt: scratch float flg[SM_COUNT * 4 + 64]
// kopt: tensormap mapS = Sp dims(KPAD, SDIM) strides(KPAD * 4) box(32, BN / 2) swizzle(128) if FASTP
// kopt: tensormap mapA = A dims(K, M) strides(K * 4) box(32, 128) swizzle(128) if FASTP
// kopt: tensormap mapB = B dims(N, K) strides(N * 4) box(32, 32) swizzle(128) if FASTP
// kopt: tensormap mapC = C dims(N, M) strides(N * 4) box(32, 32) swizzle(128) if FASTP
// kopt: launch prep_a<<<NBLKA, 512>>>(A, Sp, scl, M, K, TPROW) if FASTP && SWP == 1 && ONEK == 0
// kopt: launch prep_b<<<NPAD / 8, 1024>>>(B, Sp, scl, N, K) if FASTP && SWP == 0
// kopt: launch gemm_main<<<NCLUS * 2, 384, 230528>>>(mapB, mapS, mapC, A, Sp, C, scl, flg, alpha, beta, M, N, K, NTR, NTS, NTILE, 0, M, 0) cluster(2, 1, 1) if FASTP && SWP == 1 && ONEK == 0
// kopt: launch gemm_main<<<NCLUS * 2, 384, 230528>>>(mapA, mapS, mapC, B, Sp, C, scl, flg, alpha, beta, M, N, K, NTR, NTS, NTILE, 0, M, 0) cluster(2, 1, 1) if FASTP && SWP == 0
// kopt: launch gemm_main<<<NCLUS * 2, 384, 230528>>>(mapB, mapS, mapC, A, Sp, C, scl, flg, alpha, beta, M, N, K, NTR, NTS, NTILE, REMT, PREROW, 1) cluster(2, 1, 1) cooperative if FASTP && ONEK
// kopt: launch gemm_any<<<dim3(ceil_div(N, 64), ceil_div(M, 64), 1), 256>>>(A, B, C, alpha, beta, M, N, K) if FASTP == 0

#include <cuda_fp16.h>
#if FUSE
#include <cooperative_groups.h>
#endif

typedef unsigned int u32;
typedef unsigned long long u64;

// ---------------------------------------------------------------- general shapes

extern "C" __global__ void __launch_bounds__(256)
gemm_any(const float* __restrict__ A, const float* __restrict__ B, float* C,
         float alpha, float beta, int M, int N, int K) {
    __shared__ float As[64][17];
    __shared__ float Bs[16][64];
    const int t = threadIdx.x, tx = t & 15, ty = t >> 4;
    const int m0 = blockIdx.y * 64, n0 = blockIdx.x * 64;
    float acc[4][4] = {};
#pragma unroll 1
    for (int k0 = 0; k0 < K; k0 += 16) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int r = ty + 16 * i;
            As[r][tx] = (m0 + r < M && k0 + tx < K) ? A[(size_t)(m0 + r) * K + k0 + tx] : 0.f;
            const int c = tx + 16 * i;
            Bs[ty][c] = (k0 + ty < K && n0 + c < N) ? B[(size_t)(k0 + ty) * N + n0 + c] : 0.f;
        }
        __syncthreads();
        float p[4][4] = {};
#pragma unroll 4
        for (int k = 0; k < 16; k++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
#pragma unroll
                for (int j = 0; j < 4; j++)
                    p[i][j] = fmaf(As[ty + 16 * i][k], Bs[k][tx + 16 * j], p[i][j]);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) acc[i][j] += p[i][j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const int r = m0 + ty + 16 * i, c = n0 + tx + 16 * j;
            if (r < M && c < N) {
                float* o = C + (size_t)r * N + c;
                const float x = alpha * acc[i][j];
                *o = (beta != 0.f) ? fmaf(beta, *o, x) : x;
            }
        }
    }
}

// ---------------------------------------------------------------- pre-pass

__device__ __forceinline__ int max_exp(float m) {
    int e = (int)(__float_as_uint(m) >> 23) & 255;
    return min(max(e, 15), 254);
}
__device__ __forceinline__ float fwd_scale(int e) { return __uint_as_float((u32)(268 - e) << 23); }
__device__ __forceinline__ float inv_scale(int e) { return __uint_as_float((u32)(e - 14) << 23); }
// The running scale leaves some headroom, so that it rarely has to change.
__device__ __forceinline__ float run_scale(int e) { return __uint_as_float((u32)(266 - e) << 23); }
__device__ __forceinline__ float inv_pow2(float s) { return __uint_as_float((254u << 23) - __float_as_uint(s)); }

__device__ __forceinline__ void split2(float x, float y, float s, u32& hi, u32& lo) {
    x *= s;
    y *= s;
    __half2 h = __floats2half2_rn(x, y);
    float2 f = __half22float2(h);
    __half2 l = __floats2half2_rn(x - f.x, y - f.y);
    hi = *reinterpret_cast<u32*>(&h);
    lo = *reinterpret_cast<u32*>(&l);
}

__device__ __forceinline__ void bulk_prefetch(const float* p, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                 :: "l"(__cvta_generic_to_global(p)), "r"(bytes) : "memory");
}

__device__ __forceinline__ void load_b(float (&v)[8][4], const float* __restrict__ B,
                                       int k0, int n, int N, int K) {
    const float* p = B + (size_t)k0 * N + n;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        float4 x = make_float4(0.f, 0.f, 0.f, 0.f);
#if HINT == 1
        asm volatile(
            "{\n.reg .pred p;\nsetp.ne.b32 p, %5, 0;\n"
            "@p ld.global.nc.L2::256B.v4.f32 {%0, %1, %2, %3}, [%4];\n}\n"
            : "+f"(x.x), "+f"(x.y), "+f"(x.z), "+f"(x.w)
            : "l"(__cvta_generic_to_global(p + i * N)), "r"((int)(n < N && k0 + i < K)));
#else
        if (n < N && k0 + i < K) x = __ldg(reinterpret_cast<const float4*>(p + i * N));
#endif
        v[i][0] = x.x; v[i][1] = x.y; v[i][2] = x.z; v[i][3] = x.w;
    }
}

// Packed rows: each 32 values of k take 128 bytes, 32 hi halves then 32 lo halves.
// Columns are permuted so that a GEMM thread owns 4 adjacent ones.
__device__ __forceinline__ void store_b(const float (&v)[8][4], const float (&s)[4], float* Bp,
                                        int k0, int n, int kp) {
    const int pb = (n & ~15) + ((n >> 2) & 3) * 2;
#pragma unroll
    for (int c = 0; c < 4; c++) {
        uint4 h, l;
        split2(v[0][c], v[1][c], s[c], h.x, l.x);
        split2(v[2][c], v[3][c], s[c], h.y, l.y);
        split2(v[4][c], v[5][c], s[c], h.z, l.z);
        split2(v[6][c], v[7][c], s[c], h.w, l.w);
        const int p = pb + (c >> 1) * 8 + (c & 1);
        float* o = Bp + (p * kp + (k0 & ~31) + ((k0 & 31) >> 1));
        *reinterpret_cast<uint4*>(o) = h;
        *reinterpret_cast<uint4*>(o + 16) = l;
    }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
prep_b(const float* __restrict__ B, float* __restrict__ Bp, float* __restrict__ sb, int N, int K) {
    __shared__ float red[32][8];
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const int kp = (K + 31) & ~31;
#if HINT == 2
    // Whole rows are requested from DRAM ahead of the narrow strips.
    if (lane == 0) {
        const int r = (int)blockIdx.x * 32 + warp;
        if (r < K) bulk_prefetch(B + (size_t)r * N, N * 4);
    }
    __syncthreads();
#endif
    float v[8][4];
    const int cq = t & 1;
    const int n = blockIdx.x * 8 + cq * 4;
    float mx[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
    for (int i = 0; i < 8; i++) {
#pragma unroll
        for (int c = 0; c < 4; c++) v[i][c] = 0.f;
    }
    int k0 = (t >> 1) * 8;
#pragma unroll 1
    for (; k0 < kp; k0 += 4096) {
        load_b(v, B, k0, n, N, K);
#pragma unroll
        for (int i = 0; i < 8; i++) {
#pragma unroll
            for (int c = 0; c < 4; c++) mx[c] = fmaxf(mx[c], fabsf(v[i][c]));
        }
    }
#pragma unroll
    for (int c = 0; c < 4; c++) {
#pragma unroll
        for (int o = 2; o < 32; o <<= 1)
            mx[c] = fmaxf(mx[c], __shfl_xor_sync(0xffffffffu, mx[c], o));
        if (lane < 2) red[warp][cq * 4 + c] = mx[c];
    }
    __syncthreads();
    float m = 0.f;
#pragma unroll
    for (int w = 0; w < 8; w++) m = fmaxf(m, red[w * 4 + (lane >> 3)][lane & 7]);
    m = fmaxf(m, __shfl_xor_sync(0xffffffffu, m, 8));
    m = fmaxf(m, __shfl_xor_sync(0xffffffffu, m, 16));
    const int e = max_exp(m);
    if (t < 8) sb[blockIdx.x * 8 + t] = inv_scale(e);
    const float s = fwd_scale(e);
#pragma unroll
    for (int c = 0; c < 4; c++) mx[c] = __shfl_sync(0xffffffffu, s, cq * 4 + c);
    k0 -= 4096;
#pragma unroll 1
    while (k0 >= 0) {
        store_b(v, mx, Bp, k0, n, kp);
        k0 -= 4096;
        if (k0 >= 0) load_b(v, B, k0, n, N, K);
    }
}

extern "C" __global__ void __launch_bounds__(512, 2)
prep_a(const float* __restrict__ A, float* __restrict__ Ap, float* __restrict__ sa,
       int M, int K, int tpr) {
    __shared__ float red[16];
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const int kp = (K + 31) & ~31;
    float v[8][4];
    const int sh = __ffs(tpr) - 1;
    const int rl = t >> sh, tt = t & (tpr - 1);
    const int row = (int)blockIdx.x * (512 >> sh) + rl;
    const bool ok = row < M;
    const float* a = A + (size_t)(ok ? row : 0) * K;
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int k = (i * tpr + tt) * 4;
        float4 x = make_float4(0.f, 0.f, 0.f, 0.f);
        if (k < K) x = __ldcs(reinterpret_cast<const float4*>(a + k));
        v[i][0] = x.x; v[i][1] = x.y; v[i][2] = x.z; v[i][3] = x.w;
    }
    float m = 0.f;
#pragma unroll
    for (int i = 0; i < 8; i++) {
#pragma unroll
        for (int c = 0; c < 4; c++) m = fmaxf(m, fabsf(v[i][c]));
    }
    m = __uint_as_float(__reduce_max_sync(0xffffffffu, __float_as_uint(m)));
    if (tpr > 32) {
        if (lane == 0) red[warp] = m;
        __syncthreads();
        const int wpr = tpr >> 5;
#pragma unroll 1
        for (int w = 0; w < wpr; w++) m = fmaxf(m, red[rl * wpr + w]);
    }
    if (ok) {
        const int e = max_exp(m);
        if (tt == 0) sa[row] = inv_scale(e);
        const float s = fwd_scale(e);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int k = (i * tpr + tt) * 4;
            if (k < kp) {
                uint2 h, l;
                split2(v[i][0], v[i][1], s, h.x, l.x);
                split2(v[i][2], v[i][3], s, h.y, l.y);
                float* o = Ap + (size_t)row * kp + (k & ~31) + ((k & 31) >> 1);
                *reinterpret_cast<uint2*>(o) = h;
                *reinterpret_cast<uint2*>(o + 16) = l;
            }
        }
    }
}

#if FUSE
__device__ __forceinline__ float amax4(float4 v) {
    return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}
__device__ __forceinline__ void put4(float* o, float4 v, float s) {
    uint2 h, l;
    split2(v.x, v.y, s, h.x, l.x);
    split2(v.z, v.w, s, h.y, l.y);
    *reinterpret_cast<uint2*>(o) = h;
    *reinterpret_cast<uint2*>(o + 16) = l;
}

// The same packing, done by the GEMM kernel's own 384 threads. A warp takes NROW rows, K <= NVEC * 128.
template <int NROW, int NVEC>
__device__ __forceinline__ void pack_rows(const float* __restrict__ A, float* Ap, float* sa,
                                          int M, int K, int warp, int lane) {
    const int kp = (K + 31) & ~31;
    const int nw = (int)gridDim.x * 12;
#pragma unroll 1
    for (int r = warp * (int)gridDim.x + (int)blockIdx.x; r < M; r += NROW * nw) {
        float4 v[NROW][NVEC];
#pragma unroll
        for (int j = 0; j < NROW; j++) {
            const int row = r + j * nw;
            const float* a = A + (size_t)row * K + lane * 4;
#pragma unroll
            for (int i = 0; i < NVEC; i++) {
                v[j][i] = make_float4(0.f, 0.f, 0.f, 0.f);
                if (row < M && i * 128 + lane * 4 < K)
                    v[j][i] = __ldcs(reinterpret_cast<const float4*>(a + i * 128));
            }
        }
#pragma unroll
        for (int j = 0; j < NROW; j++) {
            const int row = r + j * nw;
            if (row < M) {
                float m = 0.f;
#pragma unroll
                for (int i = 0; i < NVEC; i++) m = fmaxf(m, amax4(v[j][i]));
                m = __uint_as_float(__reduce_max_sync(0xffffffffu, __float_as_uint(m)));
                const int e = max_exp(m);
                if (lane == 0) sa[row] = inv_scale(e);
                const float s = fwd_scale(e);
                float* o = Ap + (size_t)row * kp + (lane >> 3) * 32 + (lane & 7) * 2;
#pragma unroll
                for (int i = 0; i < NVEC; i++) {
                    if (i * 128 + lane * 4 < kp) put4(o + i * 128, v[j][i], s);
                }
            }
        }
    }
}

// Packing by the producer group's spare warps, in two passes because they have few registers.
__device__ __forceinline__ void pack_background(const float* __restrict__ A, float* Ap, float* sa,
                                                int r, int M, int K, int lane) {
    const int kp = (K + 31) & ~31;
    const int nw = (int)gridDim.x * 3;
    if (lane == 0 && r < M) bulk_prefetch(A + r * K, K * 4);
#pragma unroll 1
    for (; r < M; r += nw) {
        if (lane == 0 && r + nw < M) bulk_prefetch(A + (r + nw) * K, K * 4);
        __syncwarp();
        float m = 0.f;
#pragma unroll 1
        for (int k = lane * 4; k < K; k += 512) {
            const float* a = A + (r * K + k);
            float4 v[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                v[i] = make_float4(0.f, 0.f, 0.f, 0.f);
                if (k + i * 128 < K) v[i] = __ldg(reinterpret_cast<const float4*>(a + i * 128));
            }
#pragma unroll
            for (int i = 0; i < 4; i++) m = fmaxf(m, amax4(v[i]));
        }
        __syncwarp();
        m = __uint_as_float(__reduce_max_sync(0xffffffffu, __float_as_uint(m)));
        const int e = max_exp(m);
        if (lane == 0) sa[r] = inv_scale(e);
        const float s = fwd_scale(e);
#pragma unroll 1
        for (int k = lane * 4; k < kp; k += 512) {
            const float* a = A + (r * K + k);
            float4 v[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                v[i] = make_float4(0.f, 0.f, 0.f, 0.f);
                if (k + i * 128 < K) v[i] = __ldcs(reinterpret_cast<const float4*>(a + i * 128));
            }
            float* o = Ap + (r * kp + (k & ~31) + ((k & 31) >> 1));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if (k + i * 128 < kp) put4(o + i * 128, v[i], s);
            }
        }
    }
}
#endif

// ---------------------------------------------------------------- GEMM
// "R" is the raw operand, split in registers; "S" is the packed one, read from shared memory.

constexpr int TN = BN;
constexpr int NST = 4;
constexpr int NBUF = (TN == 256) ? 2 : 4;
constexpr int R_BYTES = 128 * 128;
constexpr int ST_BYTES = R_BYTES + TN * 128;
constexpr int NACC = TN / 2;
constexpr int BAR_OFF = 229376;

__device__ __forceinline__ void mbar_wait(u32 bar, u32 parity) {
    u32 done;
    do {
        asm volatile(
            "{\n.reg .pred p;\n"
            "mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
            "selp.u32 %0, 1, 0, p;\n}\n"
            : "=r"(done) : "r"(bar), "r"(parity) : "memory");
    } while (!done);
}
__device__ __forceinline__ void mbar_arrive_cluster(u32 bar, u32 cta) {
    asm volatile(
        "{\n.reg .b32 ra;\n"
        "mapa.shared::cluster.u32 ra, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [ra];\n}\n"
        :: "r"(bar), "r"(cta) : "memory");
}
__device__ __forceinline__ void cluster_sync_all() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;\n" ::: "memory");
}
__device__ __forceinline__ void flag_wait(const float* p, u32 want) {
    u32 v;
    do {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                     : "=r"(v) : "l"(__cvta_generic_to_global(p)) : "memory");
    } while (v < want);
    asm volatile("fence.proxy.async.global;" ::: "memory");
}
__device__ __forceinline__ void flag_add(float* p) {
    asm volatile("red.release.gpu.global.add.u32 [%0], %1;"
                 :: "l"(__cvta_generic_to_global(p)), "r"(1u) : "memory");
}
__device__ __forceinline__ void tma_load(u32 dst, const CUtensorMap* map, u32 bar, int x, int y) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4}], [%2];"
        :: "r"(dst), "l"((u64)map), "r"(bar), "r"(x), "r"(y) : "memory");
}
__device__ __forceinline__ void tma_prefetch(const CUtensorMap* map, int x, int y) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];"
                 :: "l"((u64)map), "r"(x), "r"(y) : "memory");
}
__device__ __forceinline__ void tma_store(const CUtensorMap* map, u32 src, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                 :: "l"((u64)map), "r"(src), "r"(x), "r"(y) : "memory");
}
__device__ __forceinline__ void lds2(u32 addr, float& x, float& y) {
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(x), "=f"(y) : "r"(addr) : "memory");
}
__device__ __forceinline__ void sts2(u32 addr, float x, float y) {
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" :: "r"(addr), "f"(x), "f"(y) : "memory");
}
// The scale buffer is padded; scales past the edge only touch results that are never stored.
__device__ __forceinline__ void load_scales(float (&c)[8], const float* p) {
    const u64 g = (u64)__cvta_generic_to_global(p);
#pragma unroll
    for (int i = 0; i < TN / 32; i++)
        asm volatile("ld.global.cg.f32 %0, [%1];" : "=f"(c[i]) : "l"(g + i * 128) : "memory");
}

__device__ __forceinline__ float amax8(const float (&x)[8]) {
    return fmaxf(fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3]))),
                 fmaxf(fmaxf(fabsf(x[4]), fabsf(x[5])), fmaxf(fabsf(x[6]), fabsf(x[7]))));
}
__device__ __forceinline__ void load_raw(u32 ra, u32 off0, u32 off1, float (&x0)[8], float (&x1)[8],
                                         float& m0, float& m1) {
#pragma unroll
    for (int j = 0; j < 4; j++) {
#if SWP
        lds2(ra + off0 + j * 1024, x0[2 * j], x1[2 * j]);
        lds2(ra + off1 + j * 1024, x0[2 * j + 1], x1[2 * j + 1]);
#else
        lds2(ra + (off0 ^ (j << 5)), x0[2 * j], x0[2 * j + 1]);
        lds2(ra + (off1 ^ (j << 5)), x1[2 * j], x1[2 * j + 1]);
#endif
    }
    m0 = amax8(x0);
    m1 = amax8(x1);
}

#define D8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
              "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define D32(i) D8(i), D8(i + 8), D8(i + 16), D8(i + 24)
#define REGS96 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31," \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63," \
    "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79," \
    "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"

__device__ __forceinline__ void wg_mma(float (&d)[128], const u32 (&a)[4], u64 b, int acc) {
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %133, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" REGS96 ","
        "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,"
        "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
        "}, {%128,%129,%130,%131}, %132, p, 1, 1, 0;\n}\n"
        : D32(0), D32(32), D32(64), D32(96)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(acc));
}
__device__ __forceinline__ void wg_mma(float (&d)[96], const u32 (&a)[4], u64 b, int acc) {
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %101, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n192k16.f32.f16.f16 {" REGS96
        "}, {%96,%97,%98,%99}, %100, p, 1, 1, 0;\n}\n"
        : D32(0), D32(32), D32(64)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(acc));
}

__device__ __forceinline__ u64 make_desc(u32 addr) {
    return (u64)((addr & 0x3FFFFu) >> 4) | (1ull << 16) | (64ull << 32) | (1ull << 62);
}

__device__ __forceinline__ void tile_pos(int t, int tm, int tn, int rank, int& r0, int& s0) {
    const int gm = GRP;
    const int per = gm * tn;
    const int g = t / per;
    const int r = t - g * per;
    const int h = min(gm, tm - g * gm);
    const int c = r / h;
    r0 = (g * gm + r - c * h) * 256 + rank * 128;
    s0 = c * TN;
}

// The last `rem` tiles are shared: cluster cid < rem owns the head of one, and the other
// clusters compute the tails just before their own last whole tile.
__device__ __forceinline__ int next_tile(int t, int cid, int ncl, int tiles, int rem) {
#if TAILK
    if (rem > 0 && cid >= rem) {
        const int lim = tiles - rem;
        if (t >= lim) {
            const int p = t + ncl - rem;
            return p < tiles ? p : lim - ncl + cid;
        }
        const int n = t + ncl;
        if (n >= lim) return tiles;
        if (n >= lim - ncl && cid < 2 * rem) return lim + cid - rem;
        return n;
    }
#endif
    return t + ncl;
}

__device__ __forceinline__ float4 scale4(float a, float b, float c, float e, float r, float4 s, float alpha) {
    return make_float4((a * (r * s.x)) * alpha, (b * (r * s.y)) * alpha,
                       (c * (r * s.z)) * alpha, (e * (r * s.w)) * alpha);
}
__device__ __forceinline__ float4 axpy4(float b, float4 c, float4 x) {
    return make_float4(fmaf(b, c.x, x.x), fmaf(b, c.y, x.y), fmaf(b, c.z, x.z), fmaf(b, c.w, x.w));
}
__device__ __forceinline__ void red4(float* p, float4 x) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
                 :: "l"(__cvta_generic_to_global(p)), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w) : "memory");
}
__device__ __forceinline__ void edge4(float* p, float4 x, int left, float b) {
    if (left > 0) {
        float4* q = reinterpret_cast<float4*>(p);
        if (b != 0.f) x = axpy4(b, *q, x);
        *q = x;
    }
}

#define OUT0(g, s) scale4(d[8 * (g)], d[8 * (g) + 1], d[8 * (g) + 4], d[8 * (g) + 5], ra0, s, alpha)
#define OUT1(g, s) scale4(d[8 * (g) + 2], d[8 * (g) + 3], d[8 * (g) + 6], d[8 * (g) + 7], ra1, s, alpha)

extern "C" __global__ void __launch_bounds__(384, 1)
gemm_main(const __grid_constant__ CUtensorMap mapR, const __grid_constant__ CUtensorMap mapS,
          const __grid_constant__ CUtensorMap mapC,
          const float* __restrict__ src, float* packed, float* C, float* scl, float* flg,
          float alpha, float beta, int M, int N, int K,
          int tm, int tn, int tiles, int rem_in, int pre, int do_pack) {
    extern __shared__ __align__(16) unsigned char smem_raw[];
    const u32 raw = (u32)__cvta_generic_to_shared(smem_raw);
    const u32 base = (raw + 1023u) & ~1023u;
    const u32 fullb = base + BAR_OFF;
    const u32 emptyb = fullb + 64;
    const int tid = threadIdx.x, lane = tid & 31;
    const int warp = __shfl_sync(0xffffffffu, tid >> 5, 0);
    const int rank = blockIdx.x & 1;
    const int cid = blockIdx.x >> 1, ncl = gridDim.x >> 1;
    const int rlen = SWP ? N : M, slen = SWP ? M : N;
    const int nkb = (K + 31) >> 5;
#if TAILK
    const int rem = (beta == 0.f || beta == 1.f) ? rem_in : 0;
#else
    const int rem = 0;
#endif

    if (tid == 320) {
        asm volatile("prefetch.tensormap [%0];" :: "l"((u64)&mapR) : "memory");
        asm volatile("prefetch.tensormap [%0];" :: "l"((u64)&mapS) : "memory");
        asm volatile("prefetch.tensormap [%0];" :: "l"((u64)&mapC) : "memory");
    }
    if (tid == 352) {
#pragma unroll
        for (int s = 0; s < NST; s++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(fullb + 8 * s) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 16;" :: "r"(emptyb + 8 * s) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncwarp();
    // The barriers are published by the fence above.
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#if FUSE
    if (do_pack) {
        // The flags are cleared before the grid barrier and used only after it.
#if TAILK
        if (tid < 4) flg[32 + blockIdx.x * 4 + tid] = 0.f;
#endif
#if BGP
        if (blockIdx.x == 0 && tid < 8) flg[tid] = 0.f;
#endif
        __syncwarp();
        if (K <= 1024) pack_rows<2, 8>(src, packed, scl, pre, K, warp, lane);
        else pack_rows<1, 16>(src, packed, scl, pre, K, warp, lane);
        if (tid == 320) {
            // The first raw tiles come from DRAM while the grid barrier is pending.
            int r0, s0;
            tile_pos(cid, tm, tn, rank, r0, s0);
#pragma unroll 1
            for (int kb = 0; kb < min(nkb, NST); kb++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    if (r0 + i * 32 < rlen) tma_prefetch(&mapR, r0 + i * 32, kb * 32);
                }
            }
        }
        __syncwarp();
        asm volatile("fence.proxy.async.global;" ::: "memory");
        cooperative_groups::this_grid().sync();
    }
#endif
    __syncthreads();
    asm volatile("barrier.cluster.wait;" ::: "memory");

    if (warp < 4) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
#if FUSE && BGP
        if (warp > 0 && pre < M) {
            pack_background(src, packed, scl, pre + (warp - 1) * (int)gridDim.x + (int)blockIdx.x, M, K, lane);
            __syncwarp();
            asm volatile("fence.proxy.async.global;" ::: "memory");
            __threadfence();
            __syncwarp();
            if (lane == 0) flag_add(flg);
        }
#endif
        if (tid == 0) {
#if FUSE
            asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
            int st = 0;
            u32 ph = 1;
#if FUSE && BGP
            int ready = pre;
#endif
#pragma unroll 1
            for (int t = cid; t < tiles; t = next_tile(t, cid, ncl, tiles, rem)) {
                int r0, s0;
                tile_pos(t, tm, tn, rank, r0, s0);
#if FUSE && BGP
                if (s0 >= ready) {
                    flag_wait(flg, gridDim.x * 3);
                    ready = M;
                }
#endif
                bool pf = (beta != 0.f);
                int kbeg = 0, kend = nkb;
#if TAILK
                if (t >= tiles - rem) {
                    if (cid < rem) {
                        kend = nkb - TAILK;
                        pf = true;
                    } else {
                        kbeg = nkb - TAILK;
                    }
                }
#endif
#pragma unroll 1
                for (int kb = kbeg; kb < kend; kb++) {
                    mbar_wait(emptyb + 8 * st, ph);
                    const u32 fb = fullb + 8 * st;
                    const u32 dst = base + st * ST_BYTES;
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                                 :: "r"(fb), "r"((u32)ST_BYTES) : "memory");
#if SWP
#pragma unroll
                    for (int i = 0; i < 4; i++) tma_load(dst + i * 4096, &mapR, fb, r0 + i * 32, kb * 32);
#else
                    tma_load(dst, &mapR, fb, kb * 32, r0);
#endif
                    asm volatile(
                        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                        ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;"
                        :: "r"(dst + R_BYTES + rank * (TN * 64)), "l"((u64)&mapS), "r"(fb),
                           "r"(kb * 32), "r"(s0 + rank * (TN / 2)), "h"((unsigned short)3)
                        : "memory");
                    if (++st == NST) { st = 0; ph ^= 1; }
                    const int left = kend - 1 - kb;
                    if (pf && left < TN / 16) {
#pragma unroll
                        for (int i = 0; i < 2; i++) {
                            const int b = left * 2 + i;
                            const int rr = r0 + (b & 3) * 32, ss = s0 + (b >> 2) * 32;
                            if (rr < rlen && ss < slen) tma_prefetch(&mapC, SWP ? rr : ss, SWP ? ss : rr);
                        }
                    }
                }
            }
        }
        __syncwarp();
        cluster_sync_all();
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        const int cw = warp - 4;
        const int wg = cw >> 2;
        const int lg = lane >> 2, lt = lane & 3;
        // Fragment rows lg and lg + 8 stand for the adjacent rows 2 lg and 2 lg + 1 of R.
#if SWP
        const int ch = (cw & 1) * 4 + (lg >> 1);
        const u32 off0 = (2 * lt) * 128 + ((ch ^ (2 * lt)) << 4) + (lg & 1) * 8;
        const u32 off1 = (2 * lt + 1) * 128 + ((ch ^ (2 * lt + 1)) << 4) + (lg & 1) * 8;
        const u32 rbase = base + (cw >> 1) * 4096;
        const u32 stage_out = base + NST * ST_BYTES + (cw >> 1) * (NBUF * 4096);
        const bool leader = (cw & 1) == 0 && lane == 0;
        const bool use_tma = nkb <= 128 && (beta == 0.f || beta == 1.f);
        u32 obuf = 0;
#else
        const u32 off0 = (2 * lg) * 128 + (((lt >> 1) ^ ((2 * lg) & 7)) << 4) + (lt & 1) * 8;
        const u32 off1 = (2 * lg + 1) * 128 + (((lt >> 1) ^ ((2 * lg + 1) & 7)) << 4) + (lt & 1) * 8;
        const u32 rbase = base + cw * 2048;
        float* ssb = reinterpret_cast<float*>(smem_raw + (base - raw) + NST * ST_BYTES) + cw * 256;
#endif
        // Long sums are flushed to C in pieces, to bound the accumulator's truncation error.
        const int chunk = nkb <= 128 ? 128 : 64;
        int st = 0;
        u32 ph = 0;
        float d[NACC];
#pragma unroll
        for (int i = 0; i < NACC; i++) d[i] = 0.f;
        if (wg == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");

#pragma unroll 1
        for (int t = cid; t < tiles; t = next_tile(t, cid, ncl, tiles, rem)) {
            int r0, s0;
            tile_pos(t, tm, tn, rank, r0, s0);
            int nk = nkb;
#if TAILK
            if (t >= tiles - rem) nk = (cid < rem) ? nkb - TAILK : TAILK;
#endif

#pragma unroll 1
            for (int k0 = 0; k0 < nk; k0 += chunk) {
                const int cnt = min(chunk, nk - k0);
                float sc0 = run_scale(15), sc1 = run_scale(15);
                float x0[8], x1[8], m0, m1;
                float cs[8];
                mbar_wait(fullb + 8 * st, ph);
                load_raw(rbase + st * ST_BYTES, off0, off1, x0, x1, m0, m1);
#if !LATE
                // A full stage implies that this tile's scales have been written.
                load_scales(cs, scl + (s0 + lane));
#endif
#pragma unroll 1
                for (int kb = 0; kb < cnt; kb++) {
                    if (__any_sync(0xffffffffu, fmaxf(m0 * sc0, m1 * sc1) > 60000.f)) {
                        // A value would leave the range of half: lower the scale, and the sums with it.
                        m0 = fmaxf(m0, __shfl_xor_sync(0xffffffffu, m0, 1));
                        m1 = fmaxf(m1, __shfl_xor_sync(0xffffffffu, m1, 1));
                        m0 = fmaxf(m0, __shfl_xor_sync(0xffffffffu, m0, 2));
                        m1 = fmaxf(m1, __shfl_xor_sync(0xffffffffu, m1, 2));
                        const float n0 = fminf(sc0, run_scale(max_exp(m0)));
                        const float n1 = fminf(sc1, run_scale(max_exp(m1)));
                        const float q0 = n0 * inv_pow2(sc0), q1 = n1 * inv_pow2(sc1);
                        sc0 = n0;
                        sc1 = n1;
                        if (kb > 0) {
#pragma unroll
                            for (int i = 0; i < NACC; i++) d[i] *= (i & 2) ? q1 : q0;
                        }
                    }
                    u32 ha[4], la[4], hb[4], lb[4];
                    split2(x0[0], x0[1], sc0, ha[0], la[0]);
                    split2(x1[0], x1[1], sc1, ha[1], la[1]);
                    split2(x0[2], x0[3], sc0, ha[2], la[2]);
                    split2(x1[2], x1[3], sc1, ha[3], la[3]);
                    split2(x0[4], x0[5], sc0, hb[0], lb[0]);
                    split2(x1[4], x1[5], sc1, hb[1], lb[1]);
                    split2(x0[6], x0[7], sc0, hb[2], lb[2]);
                    split2(x1[6], x1[7], sc1, hb[3], lb[3]);
#pragma unroll
                    for (int i = 0; i < 4; i++)
                        asm volatile("" : "+r"(ha[i]), "+r"(la[i]), "+r"(hb[i]), "+r"(lb[i]) :: "memory");
#pragma unroll
                    for (int i = 0; i < NACC; i++) asm volatile("" : "+f"(d[i]) :: "memory");
                    const u64 db = make_desc(base + st * ST_BYTES + R_BYTES);
                    asm volatile("bar.sync %0, 256;" :: "r"(1 + wg) : "memory");
                    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
                    wg_mma(d, la, db, kb);
                    wg_mma(d, ha, db, 1);
                    wg_mma(d, ha, db + 4, 1);
                    wg_mma(d, lb, db + 2, 1);
                    wg_mma(d, hb, db + 2, 1);
                    wg_mma(d, hb, db + 6, 1);
                    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                    asm volatile("bar.arrive %0, 256;" :: "r"(2 - wg) : "memory");
                    const u32 done_bar = emptyb + 8 * st;
                    if (++st == NST) { st = 0; ph ^= 1; }
                    if (kb + 1 < cnt) {
                        mbar_wait(fullb + 8 * st, ph);
                        load_raw(rbase + st * ST_BYTES, off0, off1, x0, x1, m0, m1);
                    } else {
#if LATE
                        // The raw fragment's registers are free now, and take the scales.
                        load_scales(x0, scl + (s0 + lane));
#endif
                    }
                    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
                    for (int i = 0; i < NACC; i++) asm volatile("" : "+f"(d[i]) :: "memory");
                    if (lane < 2) mbar_arrive_cluster(done_bar, lane);
                }
                __syncwarp();
#if LATE
#pragma unroll
                for (int i = 0; i < TN / 32; i++) cs[i] = x0[i];
#endif

                const float ra0 = inv_pow2(sc0), ra1 = inv_pow2(sc1);
                const float b = (k0 == 0) ? beta : 1.f;
                const int row = r0 + cw * 16 + 2 * lg;
#if SWP
                if (use_tma) {
                    const int bid = 3 + (cw >> 1);
                    const int cx = r0 + (cw >> 1) * 32;
                    bool plain = (beta == 0.f);
#if TAILK
                    if (t >= tiles - rem && cid < rem) {
                        // The tail of this tile is written first; the head is added to it.
                        plain = false;
                        if (leader) {
                            const int other = 2 * (rem + cid % (ncl - rem)) + rank;
                            flag_wait(flg + (32 + other * 4 + (cw >> 1)), 1u);
                        }
                        __syncwarp();
                    }
#endif
#pragma unroll
                    for (int i = 0; i < TN / 32; i++) {
                        const u32 ob = stage_out + obuf * 4096;
                        obuf = (obuf + 1) & (NBUF - 1);
                        float v[16];
#pragma unroll
                        for (int j = 0; j < 4; j++) {
                            const float u0 = __shfl_sync(0xffffffffu, cs[i], j * 8 + 2 * lt);
                            const float u1 = __shfl_sync(0xffffffffu, cs[i], j * 8 + 2 * lt + 1);
                            const int e = i * 16 + j * 4;
                            v[4 * j] = (d[e] * (ra0 * u0)) * alpha;
                            v[4 * j + 1] = (d[e + 2] * (ra1 * u0)) * alpha;
                            v[4 * j + 2] = (d[e + 1] * (ra0 * u1)) * alpha;
                            v[4 * j + 3] = (d[e + 3] * (ra1 * u1)) * alpha;
                        }
                        if (leader) asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(NBUF - 1) : "memory");
                        __syncwarp();
                        asm volatile("bar.sync %0, 64;" :: "r"(bid) : "memory");
#pragma unroll
                        for (int j = 0; j < 4; j++) {
                            sts2(ob + off0 + j * 1024, v[4 * j], v[4 * j + 1]);
                            sts2(ob + off1 + j * 1024, v[4 * j + 2], v[4 * j + 3]);
                        }
                        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
                        asm volatile("bar.sync %0, 64;" :: "r"(bid) : "memory");
                        if (leader) {
                            const int cy = s0 + i * 32;
                            if (cx < N && cy < M) {
                                if (plain)
                                    tma_store(&mapC, ob, cx, cy);
                                else
                                    asm volatile(
                                        "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"
                                        " [%0, {%2, %3}], [%1];"
                                        :: "l"((u64)&mapC), "r"(ob), "r"(cx), "r"(cy) : "memory");
                            }
                            asm volatile("cp.async.bulk.commit_group;" ::: "memory");
                        }
                        __syncwarp();
                    }
#if TAILK
                    if (t >= tiles - rem && cid >= rem && t + ncl - rem >= tiles) {
                        // That was this cluster's last tail: publish them all.
                        if (leader) {
                            asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
                            asm volatile("fence.proxy.async.global;" ::: "memory");
                            flag_add(flg + (32 + (int)blockIdx.x * 4 + (cw >> 1)));
                        }
                        __syncwarp();
                    }
#endif
                } else {
                    const int mleft = (row < N) ? M - (s0 + 2 * lt) : 0;
                    float* p = C + (size_t)(s0 + 2 * lt) * N + row;
#pragma unroll
                    for (int j = 0; j < TN / 8; j++) {
#pragma unroll
                        for (int c = 0; c < 2; c++) {
                            const float u = __shfl_sync(0xffffffffu, cs[j >> 2], (j & 3) * 8 + 2 * lt + c);
                            float2 x = make_float2((d[4 * j + c] * (ra0 * u)) * alpha,
                                                   (d[4 * j + 2 + c] * (ra1 * u)) * alpha);
                            if (8 * j + c < mleft) {
                                float2* q = reinterpret_cast<float2*>(p + c * N);
                                if (b != 0.f) {
                                    const float2 o = *q;
                                    x.x = fmaf(b, o.x, x.x);
                                    x.y = fmaf(b, o.y, x.y);
                                }
                                *q = x;
                            }
                        }
                        p += 8 * N;
                    }
                }
#else
#pragma unroll
                for (int i = 0; i < TN / 32; i++) ssb[i * 32 + lane] = cs[i];
                __syncwarp();
                const int col = s0 + lt * 4;
                const float4* s4 = reinterpret_cast<const float4*>(ssb) + lt;
                float* p0 = C + (size_t)row * N + col;
                float* p1 = p0 + N;
                if (r0 + 128 <= M && s0 + TN <= N) {
                    if (b == 0.f) {
#pragma unroll
                        for (int g = 0; g < TN / 16; g++) {
                            const float4 s = s4[g * 4];
                            __stcs(reinterpret_cast<float4*>(p0 + g * 16), OUT0(g, s));
                            __stcs(reinterpret_cast<float4*>(p1 + g * 16), OUT1(g, s));
                        }
                    } else if (b == 1.f) {
#pragma unroll
                        for (int g = 0; g < TN / 16; g++) {
                            const float4 s = s4[g * 4];
                            red4(p0 + g * 16, OUT0(g, s));
                            red4(p1 + g * 16, OUT1(g, s));
                        }
                    } else {
                        // A rolling window of loads stays ahead of the stores.
                        constexpr int GB = CWIN;
                        float4 c0[GB], c1[GB];
#pragma unroll
                        for (int j = 0; j < GB; j++) {
                            c0[j] = *reinterpret_cast<const float4*>(p0 + j * 16);
                            c1[j] = *reinterpret_cast<const float4*>(p1 + j * 16);
                        }
#pragma unroll
                        for (int g = 0; g < TN / 16; g++) {
                            const float4 s = s4[g * 4];
                            const float4 y0 = axpy4(b, c0[g % GB], OUT0(g, s));
                            const float4 y1 = axpy4(b, c1[g % GB], OUT1(g, s));
                            if (g + GB < TN / 16) {
                                c0[g % GB] = *reinterpret_cast<const float4*>(p0 + (g + GB) * 16);
                                c1[g % GB] = *reinterpret_cast<const float4*>(p1 + (g + GB) * 16);
                            }
                            *reinterpret_cast<float4*>(p0 + g * 16) = y0;
                            *reinterpret_cast<float4*>(p1 + g * 16) = y1;
                        }
                    }
                } else {
                    const int l0 = (row < M) ? N - col : 0;
                    const int l1 = (row + 1 < M) ? N - col : 0;
#pragma unroll
                    for (int g = 0; g < TN / 16; g++) {
                        const float4 s = s4[g * 4];
                        edge4(p0 + g * 16, OUT0(g, s), l0 - g * 16, b);
                        edge4(p1 + g * 16, OUT1(g, s), l1 - g * 16, b);
                    }
                }
#endif
                __syncwarp();
            }
        }
        if (wg == 0) asm volatile("bar.sync 1, 256;" ::: "memory");
        // This barrier only keeps the peer's shared memory alive, so it need not wait for stores to C.
        asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#if SWP
        if (leader) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
        __syncwarp();
#endif
        asm volatile("barrier.cluster.wait;" ::: "memory");
    }
}
