// kopt: tune HALVES = 2, 1
// kopt: tune CLUSTER_M = 2, 1
// kopt: tune PINGPONG = 1, 0
// kopt: tune GROUP_M = 16, 8
// kopt: let FAST = K % 4 == 0 && N % 4 == 0 && K >= 256 && M >= 128 && N >= 64
// kopt: let KSTEPS = ceil_div(K, 64)
// kopt: let TILES_M = ceil_div(M, 128 * CLUSTER_M)
// kopt: let TILES_N = ceil_div(N, 128 * HALVES)
// kopt: let UNITS = FAST ? TILES_N * HALVES * KSTEPS : 1
// kopt: let NBLOCKS = min(TILES_M * TILES_N, SM_COUNT / CLUSTER_M) * CLUSTER_M
// kopt: scratch float packed[UNITS * 8192]
// kopt: scratch int counts[UNITS]
// kopt: scratch float scales[4]
// kopt: tensormap mapA = A dims(K, M) strides(K * 4) box(32, 128) swizzle(128) if FAST
// kopt: launch pack_b<<<dim3(TILES_N * HALVES, KSTEPS, 1), 256>>>(A, B, packed, counts, scales, alpha, M, N, K) if FAST
// kopt: launch gemm_split<<<NBLOCKS, 384, 229504>>>(mapA, A, B, C, packed, counts, scales, alpha, beta, M, N, K, KSTEPS, TILES_M, TILES_N) cluster(2, 1, 1) if FAST && CLUSTER_M == 2
// kopt: launch gemm_split<<<NBLOCKS, 384, 229504>>>(mapA, A, B, C, packed, counts, scales, alpha, beta, M, N, K, KSTEPS, TILES_M, TILES_N) if FAST && CLUSTER_M == 1
// kopt: launch gemm_plain<<<dim3(ceil_div(N, 128), ceil_div(M, 64), 1), 128>>>(A, B, C, alpha, beta, M, N, K) if FAST == 0
#include <cuda_fp16.h>
#include <kopt.cuh>

constexpr int kSlots = 7, kUnit = 32768, kFull = kSlots * kUnit, kEmpty = kFull + 64;
constexpr unsigned kAll = 0xffffffffu;

// ---------------------------------------------------------------- plain float32: a warp makes 16 x 128 outputs

__device__ __forceinline__ void plain_strip(const float* __restrict__ A, const float* __restrict__ B, float* C,
                                            float alpha, float beta, int M, int N, int K, int m0, int n0) {
    if (m0 >= M || n0 >= N) return;
    const int lane = threadIdx.x & 31;
    float sum[16][4] = {};
    int col[4];
#pragma unroll
    for (int j = 0; j < 4; j++) col[j] = min(n0 + lane + 32 * j, N - 1);
#pragma unroll 1
    for (int k0 = 0; k0 < K; k0 += 32) {
        float a[16], part[16][4] = {};
        const int ka = min(k0 + lane, K - 1), depth = min(32, K - k0);
#pragma unroll
        for (int i = 0; i < 16; i++) a[i] = A[min(m0 + i, M - 1) * K + ka];
#pragma unroll 2
        for (int k = 0; k < depth; k++) {
            float b[4];
#pragma unroll
            for (int j = 0; j < 4; j++) b[j] = B[(k0 + k) * N + col[j]];
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const float x = __shfl_sync(kAll, a[i], k);
#pragma unroll
                for (int j = 0; j < 4; j++) part[i][j] = fmaf(x, b[j], part[i][j]);
            }
        }
#pragma unroll
        for (int i = 0; i < 16; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) sum[i][j] += part[i][j];
        }
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const int n = n0 + lane + 32 * j;
            if (m0 + i < M && n < N) {
                float* p = C + ((m0 + i) * N + n);
                *p = fmaf(alpha, sum[i][j], beta * *p);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(128)
gemm_plain(const float* __restrict__ A, const float* __restrict__ B, float* C, float alpha, float beta,
           int M, int N, int K) {
    plain_strip(A, B, C, alpha, beta, M, N, K, blockIdx.y * 64 + (threadIdx.x >> 5) * 16, blockIdx.x * 128);
}

// ---------------------------------------------------------------- splitting

__device__ __forceinline__ unsigned bits_of(__half2 h) { return *reinterpret_cast<unsigned*>(&h); }

// Also counts the values of magnitude 128 or more, for the range guard.
__device__ __forceinline__ void split_pair(float x, float y, float scale, unsigned& hi, unsigned& lo, __half2& big) {
    x *= scale;
    y *= scale;
    const __half2 h = __floats2half2_rn(x, y);
    const float2 back = __half22float2(h);
    hi = bits_of(h);
    lo = bits_of(__floats2half2_rn(x - back.x, y - back.y));
    big = __hadd2(big, __hge2(__habs2(h), __float2half2_rn(128.f)));
}

// A power of two that brings a typical magnitude to [1024, 2048). Only a guess: the guard checks the outcome.
__device__ __forceinline__ float guess_scale(const float* __restrict__ X, int rows, int cols) {
    const unsigned id = (threadIdx.x & 31) + 1;
    const unsigned r = ((id * 2654435761u) >> 9) % (unsigned)rows, c = ((id * 2246822519u) >> 9) % (unsigned)cols;
    float v = fabsf(__ldg(X + (size_t)r * cols + c)) * 0.03125f;
#pragma unroll
    for (int o = 16; o; o >>= 1) v += __shfl_xor_sync(kAll, v, o);
    const int e = (int)((__float_as_uint(v) >> 23) & 255) - 127;
    return __uint_as_float((unsigned)(127 + max(-120, min(120, 10 - e))) << 23);
}

// A unit is 128 n by 64 k: a swizzled tile of high pieces, then one of low pieces.
// k is permuted so that a thread's fragment of A is four neighbouring floats.
extern "C" __global__ void __launch_bounds__(256, 4)
pack_b(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ packed, int* __restrict__ counts,
       float* __restrict__ scales, float alpha, int M, int N, int K) {
    __shared__ uint4 image[2048];
    __shared__ int tally[256];
    const int t = threadIdx.x, r = t & 127, p = t >> 7;
    const int n = blockIdx.x * 128 + r, k0 = blockIdx.y * 64 + p * 32;
    float v[32];
#pragma unroll
    for (int i = 0; i < 32; i++) v[i] = (n < N && k0 + i < K) ? __ldcs(B + ((k0 + i) * N + n)) : 0.f;
    const float sb = guess_scale(B, K, N);
    __half2 big = __float2half2_rn(0.f);
#pragma unroll
    for (int q = 0; q < 4; q++) {
        unsigned hi[4], lo[4];
#pragma unroll
        for (int w = 0; w < 4; w++) split_pair(v[8 * w + 2 * q], v[8 * w + 2 * q + 1], sb, hi[w], lo[w], big);
        const int at = r * 8 + ((4 * p + q) ^ (r & 7));
        image[at] = make_uint4(hi[0], hi[1], hi[2], hi[3]);
        image[1024 + at] = make_uint4(lo[0], lo[1], lo[2], lo[3]);
    }
    tally[t] = n < N ? (int)(__low2float(big) + __high2float(big)) : 32;
    __syncthreads();
    const int unit = blockIdx.x * gridDim.y + blockIdx.y;
    uint4* out = (uint4*)packed + (size_t)unit * 2048;
#pragma unroll
    for (int i = 0; i < 8; i++) out[t + 256 * i] = image[t + 256 * i];
    if (t < 32) {
        int least = 64;
#pragma unroll
        for (int i = 0; i < 4; i++) least = min(least, tally[t + 32 * i] + tally[128 + t + 32 * i]);
#pragma unroll
        for (int o = 16; o; o >>= 1) least = min(least, __shfl_xor_sync(kAll, least, o));
        if (t == 0) counts[unit] = least;
        if (unit == 0) {
            const float sa = guess_scale(A, M, K);
            if (t == 0) {
                const double f = (double)alpha / ((double)sa * (double)sb);
                const bool fits = alpha == 0.f || (fabs(f) > 1.2e-38 && fabs(f) < 1e38);
                scales[0] = sa;
                scales[1] = fits ? (float)f : __uint_as_float(0x7fc00000u);
            }
        }
    }
}

// ---------------------------------------------------------------- the product

__device__ __forceinline__ void mb_wait(unsigned bar, unsigned parity) {
    asm volatile("{\n.reg .pred p;\nMB_WAIT:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@p bra MB_DONE;\nbra MB_WAIT;\nMB_DONE:\n}" ::"r"(bar), "r"(parity) : "memory");
}

__device__ __forceinline__ void mb_expect(unsigned bar) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 32768;" ::"r"(bar) : "memory");
}

// One arrival from this warp, in every block of the cluster.
__device__ __forceinline__ void mb_release(unsigned bar) {
#if CLUSTER_M == 2
    asm volatile("{\n.reg .pred p;\n.reg .b32 l, r, a;\nmov.u32 l, %%laneid;\nsetp.lt.u32 p, l, 2;\nand.b32 r, l, 1;\n"
                 "mapa.shared::cluster.u32 a, %0, r;\n"
                 "@p mbarrier.arrive.shared::cluster.b64 _, [a];\n}" ::"r"(bar) : "memory");
#else
    asm volatile("{\n.reg .pred p;\n.reg .b32 l;\nmov.u32 l, %%laneid;\nsetp.eq.u32 p, l, 0;\n"
                 "@p mbarrier.arrive.shared::cta.b64 _, [%0];\n}" ::"r"(bar) : "memory");
#endif
}

__device__ __forceinline__ void sync_everyone() {
#if CLUSTER_M == 2
    __syncwarp();
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#else
    __syncthreads();
#endif
}

__device__ __forceinline__ void next_slot(unsigned& slot, unsigned& phase) {
    if (++slot == kSlots) {
        slot = 0;
        phase ^= 1;
    }
}

__device__ __forceinline__ void place_tile(unsigned tile, unsigned tilesM, unsigned tilesN, int& m0, int& nb) {
    constexpr unsigned kGroup = GROUP_M / CLUSTER_M;
    const unsigned per = kGroup * tilesN, g = tile / per, in = tile - g * per;
    const unsigned rest = tilesM - g * kGroup, rows = rest < kGroup ? rest : kGroup, q = in / rows;
    m0 = ((g * kGroup + in - q * rows) * CLUSTER_M + blockIdx.x % CLUSTER_M) * 128;
    nb = q * HALVES;
}

extern "C" __global__ void __launch_bounds__(384, 1)
gemm_split(const __grid_constant__ CUtensorMap mapA, const float* __restrict__ A, const float* __restrict__ B, float* C,
           const float* __restrict__ packed, const int* __restrict__ counts, const float* __restrict__ scales,
           float alpha, float beta, int M, int N, int K, int steps, int tilesM, int tilesN) {
    extern __shared__ __align__(1024) char ring_bytes[];
    const unsigned base = (unsigned)__cvta_generic_to_shared(ring_bytes);
    const int wg = __shfl_sync(kAll, (int)(threadIdx.x >> 7), 0);
    if (threadIdx.x == 0) {
#pragma unroll
        for (int i = 0; i < kSlots; i++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(base + kFull + 8 * i), "r"(1) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(base + kEmpty + 8 * i), "r"(8 * CLUSTER_M) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
#if CLUSTER_M == 2
    sync_everyone();
#endif

    if (wg == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == 256) {
            unsigned slot = 0, phase = 1;
#pragma unroll 1
            for (int tile = blockIdx.x / CLUSTER_M; tile < tilesM * tilesN; tile += gridDim.x / CLUSTER_M) {
                int m0, nb;
                place_tile(tile, tilesM, tilesN, m0, nb);
#pragma unroll 1
                for (int s = 0; s < steps; s++) {
                    mb_wait(base + kEmpty + 8 * slot, phase);
                    mb_expect(base + kFull + 8 * slot);
#pragma unroll
                    for (int p = 0; p < 2; p++)
                        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                                     " [%0], [%1, {%3, %4}], [%2];"
                                     ::"r"(base + slot * kUnit + p * 16384), "l"((unsigned long long)&mapA),
                                       "r"(base + kFull + 8 * slot), "r"(s * 64 + p * 32), "r"(m0) : "memory");
                    next_slot(slot, phase);
#pragma unroll
                    for (int h = 0; h < HALVES; h++) {
                        const char* from = (const char*)packed + (size_t)((nb + h) * steps + s) * kUnit;
                        mb_wait(base + kEmpty + 8 * slot, phase);
                        mb_expect(base + kFull + 8 * slot);
#if CLUSTER_M == 2
                        const unsigned mine = (blockIdx.x & 1) * 16384;
                        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                                     " [%0], [%1], %2, [%3], %4;"
                                     ::"r"(base + slot * kUnit + mine), "l"(from + mine), "r"(16384),
                                       "r"(base + kFull + 8 * slot), "h"((unsigned short)3) : "memory");
#else
                        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                                     ::"r"(base + slot * kUnit), "l"(from), "r"(32768), "r"(base + kFull + 8 * slot) : "memory");
#endif
                        next_slot(slot, phase);
                    }
                    // Bring this tile of C into L2 during the last steps.
                    const int left = steps - 1 - s;
                    if (left < 13) {
                        const int bytes = min(128 * HALVES, N - nb * 128) * 4;
                        const int end = min(M, m0 + min(128, left * 10 + 10));
#pragma unroll 1
                        for (int m = m0 + left * 10; m < end; m++)
                            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                                         ::"l"(C + (m * N + nb * 128)), "r"(bytes) : "memory");
                    }
                }
            }
        }
#if CLUSTER_M == 2
        sync_everyone();
#endif
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        const float sa = scales[0];
        const int lane = threadIdx.x & 31;
        const unsigned fromA = ((threadIdx.x >> 5) * 16 + (lane >> 2)) * 128 + (((2 * (lane & 3)) ^ (lane >> 2)) << 4);
        unsigned slot = 0, phase = 0;
#if PINGPONG
        if (wg == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
#endif
#pragma unroll 1
        for (int tile = blockIdx.x / CLUSTER_M; tile < tilesM * tilesN; tile += gridDim.x / CLUSTER_M) {
            float acc[HALVES][64];
#pragma unroll
            for (int h = 0; h < HALVES; h++) {
#pragma unroll
                for (int i = 0; i < 64; i++) acc[h][i] = 0.f;
            }
            __half2 big0 = __float2half2_rn(0.f), big1 = big0;
#pragma unroll 1
            for (int s = 0; s < steps; s++) {
                unsigned hi[4][4], lo[4][4];
                mb_wait(base + kFull + 8 * slot, phase);
#pragma unroll
                for (int j = 0; j < 4; j++) {
                    const char* p = ring_bytes + slot * kUnit + (j >> 1) * 16384 + (fromA ^ ((j & 1) << 4));
                    const float4 x = *(const float4*)p, y = *(const float4*)(p + 1024);
                    split_pair(x.x, x.y, sa, hi[j][0], lo[j][0], big0);
                    split_pair(y.x, y.y, sa, hi[j][1], lo[j][1], big1);
                    split_pair(x.z, x.w, sa, hi[j][2], lo[j][2], big0);
                    split_pair(y.z, y.w, sa, hi[j][3], lo[j][3], big1);
                }
#pragma unroll
                for (int j = 0; j < 4; j++) {
#pragma unroll
                    for (int i = 0; i < 4; i++) asm volatile("" : "+r"(hi[j][i]), "+r"(lo[j][i])::"memory");
                }
                __syncwarp();
                mb_release(base + kEmpty + 8 * slot);
                next_slot(slot, phase);
#pragma unroll
                for (int h = 0; h < HALVES; h++) {
                    float d[64];
                    const char* b = ring_bytes + slot * kUnit;
                    mb_wait(base + kFull + 8 * slot, phase);
#if PINGPONG
                    asm volatile("bar.sync %0, 256;" ::"r"(1 + wg) : "memory");
#endif
                    kopt::wgmma_begin();
#pragma unroll
                    for (int j = 0; j < 4; j++) kopt::wgmma<__half>(d, lo[j], kopt::Operand(b) + 32 * j, j > 0);
#pragma unroll
                    for (int j = 0; j < 4; j++) kopt::wgmma<__half>(d, hi[j], kopt::Operand(b) + (16384 + 32 * j));
#pragma unroll
                    for (int j = 0; j < 4; j++) kopt::wgmma<__half>(d, hi[j], kopt::Operand(b) + 32 * j);
                    kopt::wgmma_commit();
#if PINGPONG
                    asm volatile("bar.arrive %0, 256;" ::"r"(2 - wg) : "memory");
#endif
                    kopt::wgmma_wait<0>(d);
                    mb_release(base + kEmpty + 8 * slot);
                    next_slot(slot, phase);
#pragma unroll
                    for (int i = 0; i < 64; i++) {
                        acc[h][i] += d[i];
                        asm volatile("" : "+f"(acc[h][i]));
                    }
                }
            }

            int again = tile, tid = threadIdx.x, m0, nb;
            asm volatile("" : "+r"(again), "+r"(tid));
            place_tile(again, tilesM, tilesN, m0, nb);
            m0 += (tid >> 5) * 16;
            const int row = m0 + ((tid & 31) >> 2), col = nb * 128 + 2 * (tid & 3);

            // The guard. Overflow leaves a non-finite sum. Underflow is below float32 rounding when, for every
            // output, at least a quarter of the products have two large factors.
            const float factor = __ldg(scales + 1);
            int bigB = 0;
#pragma unroll 4
            for (int s = tid & 31; s < steps; s += 32)
                bigB += min(counts[nb * steps + s], counts[(nb + HALVES - 1) * steps + s]);
            float check[4] = {};
#pragma unroll
            for (int h = 0; h < HALVES; h++) {
#pragma unroll
                for (int i = 0; i < 64; i++) check[i & 3] += acc[h][i];
            }
            int c0 = (int)(__low2float(big0) + __high2float(big0)), c1 = (int)(__low2float(big1) + __high2float(big1));
#pragma unroll
            for (int o = 1; o < 4; o <<= 1) {
                c0 += __shfl_xor_sync(kAll, c0, o);
                c1 += __shfl_xor_sync(kAll, c1, o);
            }
            bigB = __reduce_add_sync(kAll, bigB);
            const int need = K + K / 4 - bigB;
            const bool bad = !(fabsf((check[0] + check[1]) + (check[2] + check[3])) < 3e38f) || !(fabsf(factor) < 3e38f) ||
                             (row < M && c0 < need) || (row + 8 < M && c1 < need);

            if (!__any_sync(kAll, bad)) {
                float* p0 = C + (row * N + col);
                float* p1 = p0 + 8 * N;
                const int room0 = row < M ? N - col : 0, room1 = row + 8 < M ? N - col : 0;
#pragma unroll
                for (int h = 0; h < HALVES; h++) {
                    float2 u[16], v[16];
#pragma unroll
                    for (int i = 0; i < 16; i++) {
                        const int at = h * 128 + 8 * i;
                        u[i] = v[i] = make_float2(0.f, 0.f);
                        if (at < room0) u[i] = __ldcs((const float2*)(p0 + at));
                        if (at < room1) v[i] = __ldcs((const float2*)(p1 + at));
                    }
#pragma unroll
                    for (int i = 0; i < 16; i++) {
                        const int at = h * 128 + 8 * i;
                        const float2 x = make_float2(fmaf(factor, acc[h][4 * i], beta * u[i].x),
                                                     fmaf(factor, acc[h][4 * i + 1], beta * u[i].y));
                        const float2 y = make_float2(fmaf(factor, acc[h][4 * i + 2], beta * v[i].x),
                                                     fmaf(factor, acc[h][4 * i + 3], beta * v[i].y));
                        if (at < room0) __stcs((float2*)(p0 + at), x);
                        if (at < room1) __stcs((float2*)(p1 + at), y);
                    }
                }
            } else {
#pragma unroll 1
                for (int h = 0; h < HALVES; h++) plain_strip(A, B, C, alpha, beta, M, N, K, m0, (nb + h) * 128);
            }
            __syncwarp();
        }
#if PINGPONG
        if (wg == 0) asm volatile("bar.sync 1, 256;" ::: "memory");
#endif
#if CLUSTER_M == 2
        sync_everyone();
#endif
    }
}
