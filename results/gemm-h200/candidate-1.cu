// kopt: tune TILE_BN = 256, 128
// kopt: tune CLUSTER_M = 1, 2
// kopt: tune GROUP_M = 16, 8
// kopt: pick TILE_BN = 256, CLUSTER_M = 1, GROUP_M = 16 if K <= 2048
// kopt: pick TILE_BN = 128, CLUSTER_M = 1, GROUP_M = 16 if K <= 5792 && M <= 2896
// kopt: pick TILE_BN = 256, CLUSTER_M = 1, GROUP_M = 16 if K <= 5792
// kopt: pick TILE_BN = 256, CLUSTER_M = 1, GROUP_M = 16
// kopt: let NSTG = TILE_BN == 256 ? 4 : 6
// kopt: let SMEM_TOTAL = NSTG * (128 + TILE_BN) * 128 + 1024
// kopt: let FAST = (M % 256 == 0 && N % 256 == 0 && K % 128 == 0 && K >= 1024) ? 1 : 0
// kopt: let BLOCKS_B = ceil_div(N, 128) * ceil_div(K, 128)
// kopt: let BLOCKS_A = ceil_div(M, 4) * ceil_div(K, 1024)
// kopt: let GRID_MAIN = min(ceil_div(M, 128) * ceil_div(N, TILE_BN), SM_COUNT / 2 * 2)
// kopt: scratch float Ap[FAST == 1 ? M * K : 4]
// kopt: scratch float Bp[FAST == 1 ? N * K : 4]
// kopt: scratch float sa[M]
// kopt: scratch float sb[N]
// kopt: launch split_operands<<<BLOCKS_B + BLOCKS_A, 128>>>(A, B, Ap, Bp, sa, sb, M, N, K, BLOCKS_B) if FAST == 1
// kopt: launch gemm_tiles<<<GRID_MAIN, 384, SMEM_TOTAL>>>(A, B, C, Ap, Bp, sa, sb, alpha, beta, M, N, K) if FAST == 1 && CLUSTER_M == 1
// kopt: launch gemm_tiles<<<GRID_MAIN, 384, SMEM_TOTAL>>>(A, B, C, Ap, Bp, sa, sb, alpha, beta, M, N, K) cluster(2, 1, 1) if FAST == 1 && CLUSTER_M == 2
// kopt: launch gemm_general<<<dim3(ceil_div(N, 64), ceil_div(M, 64), 1), 256>>>(A, B, C, alpha, beta, M, N, K) if FAST == 0
#include <cuda_fp16.h>
#include <kopt.cuh>

// Each row of A and column of B is scaled by a power of two, taken from its first 32 values, and split
// into hi + lo halves. A packed row is 128 bytes: 32 hi, then 32 lo, with the 128-byte swizzle applied.
// Guard: values too large become infinite, and a run of 128 with too many small values is marked with NaN.
// Either makes the sums non-finite, and those outputs are then recomputed in float32 from the inputs.

constexpr float kSmall = 32.f;
constexpr int kMostSmall = 48;
constexpr unsigned kHalfNans = 0x7e007e00u;

__device__ __forceinline__ void scales_of(unsigned top_bits, float& scale, float& inverse) {
    const int e = min(max((int)(top_bits >> 23) - 127, -50), 50);
    scale = __uint_as_float((unsigned)(127 + 11 - e) << 23);
    inverse = __uint_as_float((unsigned)(127 - 11 + e) << 23);
}

__device__ __forceinline__ void split_pair(float x, float y, unsigned& hi, unsigned& lo, int& tiny) {
    tiny += (fabsf(x) < kSmall ? 1 : 0) + (fabsf(y) < kSmall ? 1 : 0);
    const __half2 h = __floats2half2_rn(x, y);
    const float2 f = __half22float2(h);
    const __half2 l = __floats2half2_rn(x - f.x, y - f.y);
    hi = *reinterpret_cast<const unsigned*>(&h);
    lo = *reinterpret_cast<const unsigned*>(&l);
}

extern "C" __global__ void __launch_bounds__(128, 6)
split_operands(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ Ap,
               float* __restrict__ Bp, float* __restrict__ sa, float* __restrict__ sb,
               int M, int N, int K, int blocks_b) {
    __shared__ uint4 staging[4][256];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    if ((int)blockIdx.x < blocks_b) {
        const int across = N / 128, seg = blockIdx.x / across;
        const int n0 = (blockIdx.x % across) * 128 + warp * 32, n = n0 + lane;
        unsigned top = 0;
#pragma unroll
        for (int i = 0; i < 32; i++) top = max(top, __float_as_uint(__ldg(B + i * N + n)) & 0x7fffffffu);
        float scale, inverse;
        scales_of(top, scale, inverse);
        if (seg == 0) sb[n] = inverse;
        int tiny = 0;
#pragma unroll 1
        for (int g = 0; g < 4; g++) {
            const int kb = seg * 4 + g;
            const float* from = B + (size_t)kb * 32 * N + n;
            float v[32];
#pragma unroll
            for (int i = 0; i < 32; i++) v[i] = __ldcs(from + i * N);
#pragma unroll
            for (int c = 0; c < 4; c++) {
                uint4 hi, lo;
                split_pair(v[8 * c] * scale, v[8 * c + 1] * scale, hi.x, lo.x, tiny);
                split_pair(v[8 * c + 2] * scale, v[8 * c + 3] * scale, hi.y, lo.y, tiny);
                split_pair(v[8 * c + 4] * scale, v[8 * c + 5] * scale, hi.z, lo.z, tiny);
                split_pair(v[8 * c + 6] * scale, v[8 * c + 7] * scale, hi.w, lo.w, tiny);
                if (c == 3 && tiny > kMostSmall) hi.w = kHalfNans;
                staging[warp][lane * 8 + (c ^ (lane & 7))] = hi;
                staging[warp][lane * 8 + ((c + 4) ^ (lane & 7))] = lo;
            }
            __syncwarp();
            uint4* to = (uint4*)Bp + ((size_t)kb * N + n0) * 8;
#pragma unroll
            for (int i = 0; i < 8; i++) to[i * 32 + lane] = staging[warp][i * 32 + lane];
            __syncwarp();
        }
    } else {
        const int id = blockIdx.x - blocks_b, segs = (K + 1023) / 1024;
        const int m = id / segs * 4 + warp, k0 = id % segs * 1024;
        const float* row = A + (size_t)m * K;
        const unsigned sample = __float_as_uint(__ldg(row + lane)) & 0x7fffffffu;
        float4 v[8];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            v[i] = make_float4(0.f, 0.f, 0.f, 0.f);
            if (k0 + i * 128 < K) v[i] = __ldcs((const float4*)(row + k0 + i * 128) + lane);
        }
        float scale, inverse;
        scales_of(__reduce_max_sync(0xffffffffu, sample), scale, inverse);
        if (k0 == 0 && lane == 0) sa[m] = inverse;
        char* to = (char*)Ap + ((size_t)(m >> 7) * (K / 32) + k0 / 32 + (lane >> 3)) * 16384 + (m & 127) * 128;
        const int at = ((((lane & 7) >> 1) ^ (m & 7)) << 4) + (lane & 1) * 8;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            if (k0 + i * 128 < K) {
                int tiny = 0;
                uint2 hi, lo;
                split_pair(v[i].x * scale, v[i].y * scale, hi.x, lo.x, tiny);
                split_pair(v[i].z * scale, v[i].w * scale, hi.y, lo.y, tiny);
                if (__reduce_add_sync(0xffffffffu, tiny) > kMostSmall) hi.x = kHalfNans;
                *(uint2*)(to + i * 65536 + at) = hi;
                *(uint2*)(to + i * 65536 + (at ^ 64)) = lo;
            }
        }
    }
}

constexpr int kBytesA = 128 * 128, kBytesB = TILE_BN * 128, kBytesStage = kBytesA + kBytesB;
constexpr int kAcc = TILE_BN / 2, kStageCount = (NSTG);

__device__ __forceinline__ void bar_wait(unsigned bar, unsigned parity) {
    unsigned done;
    do {
        asm volatile("{\n.reg .pred p;\nmbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\nselp.u32 %0, 1, 0, p;\n}"
                     : "=r"(done) : "r"(bar), "r"(parity) : "memory");
    } while (!done);
}

__device__ __forceinline__ void bar_release(unsigned bar, int lane) {
    if (CLUSTER_M == 1) {
        if (lane == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(bar) : "memory");
    } else {
        if (lane < CLUSTER_M)
            asm volatile("{\n.reg .b32 ra;\nmapa.shared::cluster.u32 ra, %0, %1;\nmbarrier.arrive.shared::cluster.b64 _, [ra];\n}"
                         :: "r"(bar), "r"(lane) : "memory");
    }
}

__device__ __forceinline__ void bulk_load(unsigned to, const char* from, unsigned bytes, unsigned bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(to), "l"(from), "r"(bytes), "r"(bar) : "memory");
}

__device__ __forceinline__ void bulk_load_both(unsigned to, const char* from, unsigned bytes, unsigned bar) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :: "r"(to), "l"(from), "r"(bytes), "r"(bar), "h"((unsigned short)3) : "memory");
}

__device__ __forceinline__ void tile_of(int unit, int M, int N, int& m0, int& n0) {
    constexpr int gm = GROUP_M / CLUSTER_M;
    const int down = M / (128 * CLUSTER_M), per = gm * (N / TILE_BN);
    const int first = unit / per * gm, r = unit % per, size = min(gm, down - first);
    m0 = ((first + r % size) * CLUSTER_M + (int)(blockIdx.x % CLUSTER_M)) * 128;
    n0 = r / size * TILE_BN;
}

// A warp's 16 x TILE_BN outputs in plain float32.
__device__ __forceinline__ void plain_slab(const float* __restrict__ A, const float* __restrict__ B, float* C,
                                           float alpha, float beta, int N, int K, int m0, int n0, int lane) {
#pragma unroll 1
    for (int piece = 0; piece < 2 * (TILE_BN / 128); piece++) {
        const int m = m0 + (piece & 1) * 8, n = n0 + (piece >> 1) * 128 + lane * 4;
        const float* pa = A + (size_t)m * K;
        const float* pb = B + n;
        float sum[8][4] = {};
#pragma unroll 1
        for (int k0 = 0; k0 < K; k0 += 128) {
            float part[8][4] = {};
#pragma unroll 1
            for (int k = 0; k < 128; k += 4) {
                float4 b[4];
#pragma unroll
                for (int q = 0; q < 4; q++) b[q] = __ldg((const float4*)(pb + q * N));
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    const float4 t = __ldg((const float4*)(pa + i * K));
                    const float a[4] = {t.x, t.y, t.z, t.w};
#pragma unroll
                    for (int q = 0; q < 4; q++) {
                        part[i][0] = fmaf(a[q], b[q].x, part[i][0]);
                        part[i][1] = fmaf(a[q], b[q].y, part[i][1]);
                        part[i][2] = fmaf(a[q], b[q].z, part[i][2]);
                        part[i][3] = fmaf(a[q], b[q].w, part[i][3]);
                    }
                }
                pa += 4;
                pb += 4 * N;
            }
#pragma unroll
            for (int i = 0; i < 8; i++) {
#pragma unroll
                for (int j = 0; j < 4; j++) sum[i][j] += part[i][j];
            }
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float4* to = (float4*)(C + (size_t)(m + i) * N + n);
            const float4 c = *to;
            *to = make_float4(fmaf(alpha, sum[i][0], beta * c.x), fmaf(alpha, sum[i][1], beta * c.y),
                              fmaf(alpha, sum[i][2], beta * c.z), fmaf(alpha, sum[i][3], beta * c.w));
        }
    }
}

extern "C" __global__ void __launch_bounds__(384, 1)
gemm_tiles(const float* __restrict__ A, const float* __restrict__ B, float* C, const float* __restrict__ Ap,
           const float* __restrict__ Bp, const float* __restrict__ sa, const float* __restrict__ sb,
           float alpha, float beta, int M, int N, int K) {
    extern __shared__ float4 dynamic_smem[];
    __shared__ unsigned long long bars[2 * kStageCount];
    const unsigned raw = (unsigned)__cvta_generic_to_shared(dynamic_smem);
    const unsigned pad = (1024u - (raw & 1023u)) & 1023u;
    const char* const stages = (const char*)dynamic_smem + pad;
    const unsigned full = (unsigned)__cvta_generic_to_shared(bars), empty = full + 8 * kStageCount;
    const int lane = threadIdx.x & 31;
    const int wg = __shfl_sync(0xffffffffu, (int)(threadIdx.x >> 7), 0);

    if (threadIdx.x == 0) {
#pragma unroll
        for (int s = 0; s < kStageCount; s++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(full + 8 * s), "r"(1) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(empty + 8 * s), "r"(8 * CLUSTER_M) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        kopt::fence_async();
    }
    __syncthreads();
    if (CLUSTER_M > 1) kopt::cluster_sync();

    const int steps = K / 32, units = M / (128 * CLUSTER_M) * (N / TILE_BN);

    if (wg == 2) {
        kopt::shrink_registers<40>();
        if (threadIdx.x == 256) {
            unsigned s = 0, phase = 1;
#pragma unroll 1
            for (int unit = blockIdx.x / CLUSTER_M; unit < units; unit += gridDim.x / CLUSTER_M) {
                int m0, n0;
                tile_of(unit, M, N, m0, n0);
                const unsigned share = (blockIdx.x % CLUSTER_M) * (kBytesB / CLUSTER_M);
                const char* pa = (const char*)Ap + (size_t)(m0 >> 7) * steps * kBytesA;
                const char* pb = (const char*)Bp + (size_t)n0 * 128 + share;
                const float* pc = C + (size_t)m0 * N + n0;
#pragma unroll 1
                for (int left = steps; left > 0; left--) {
                    bar_wait(empty + 8 * s, phase);
                    const unsigned bar = full + 8 * s, to = raw + pad + s * kBytesStage;
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                                 :: "r"(bar), "r"((unsigned)kBytesStage) : "memory");
                    bulk_load(to, pa, kBytesA, bar);
                    if (CLUSTER_M == 1) bulk_load(to + kBytesA, pb, kBytesB, bar);
                    else bulk_load_both(to + kBytesA + share, pb, kBytesB / CLUSTER_M, bar);
                    pa += kBytesA;
                    pb += (size_t)N * 128;
                    if (left <= 16) {  // bring this tile of C into L2 ahead of the epilogue
#pragma unroll 1
                        for (int i = 0; i < 8; i++) {
                            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                                         :: "l"(pc), "r"((unsigned)(TILE_BN * 4)) : "memory");
                            pc += N;
                        }
                    }
                    if (++s == kStageCount) { s = 0; phase ^= 1; }
                }
            }
        }
        __syncwarp();
        if (CLUSTER_M > 1) kopt::cluster_sync();
    } else {
        kopt::grow_registers<232>();
        unsigned s = 0, phase = 0;
#pragma unroll 1
        for (int unit = blockIdx.x / CLUSTER_M; unit < units; unit += gridDim.x / CLUSTER_M) {
            // The running sum is d plus a top part, which is kept as packed bfloat16 in `kept`.
            float d[kAcc];
            unsigned kept[kAcc / 2];
#pragma unroll
            for (int i = 0; i < kAcc; i++) d[i] = 0.f;
#pragma unroll
            for (int i = 0; i < kAcc / 2; i++) kept[i] = 0u;

            // Runs of 64 k bound the tensor cores' truncation.
            int left = steps, run = wg == 0 ? 2 : 1;  // staggered, so one group multiplies while the other adds
#pragma unroll 1
            while (true) {
#pragma unroll
                for (int i = 0; i < kAcc; i++) asm volatile("" : "+f"(d[i]) :: "memory");
                unsigned before = 0;
#pragma unroll 1
                for (int i = 0; i < run; i++) {
                    bar_wait(full + 8 * s, phase);
                    const char* a = stages + s * kBytesStage + wg * 8192;
                    const char* b = stages + s * kBytesStage + kBytesA;
                    kopt::wgmma_begin();
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 64, kopt::Operand(b) + 0);
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 96, kopt::Operand(b) + 32);
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 0, kopt::Operand(b) + 64);
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 32, kopt::Operand(b) + 96);
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 0, kopt::Operand(b) + 0);
                    kopt::wgmma<__half>(d, kopt::Operand(a) + 32, kopt::Operand(b) + 32);
                    kopt::wgmma_commit();
                    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                    if (i > 0) bar_release(empty + 8 * before, lane);
                    before = s;
                    if (++s == kStageCount) { s = 0; phase ^= 1; }
                }
                kopt::wgmma_wait<0>(d);
                bar_release(empty + 8 * before, lane);
#pragma unroll
                for (int i = 0; i < kAcc / 2; i++) {
                    asm volatile("" : "+r"(kept[i]));
                    d[2 * i] += __uint_as_float(kept[i] << 16);
                    d[2 * i + 1] += __uint_as_float(kept[i]);
                }
                left -= run;
                if (left == 0) break;
                run = min(left, 2);
#pragma unroll
                for (int i = 0; i < kAcc / 2; i++) {
                    // The whole word serves as the odd element's top part: the same value is added back later.
                    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(kept[i]) : "f"(d[2 * i + 1]), "f"(d[2 * i]));
                    d[2 * i] -= __uint_as_float(kept[i] << 16);
                    d[2 * i + 1] -= __uint_as_float(kept[i]);
                }
            }

            int m0, n0;
            tile_of(unit, M, N, m0, n0);
            m0 += (threadIdx.x >> 5) * 16;
            float check[4] = {};
#pragma unroll
            for (int i = 0; i < kAcc; i++) check[i & 3] += fabsf(d[i]);
            const bool bad = !((check[0] + check[1]) + (check[2] + check[3]) < 1e30f);
            if (__any_sync(0xffffffffu, bad)) {
                plain_slab(A, B, C, alpha, beta, N, K, m0, n0, lane);
            } else {
                const int m = m0 + (lane >> 2), n = n0 + (lane & 3) * 2;
                const float s0 = __ldg(sa + m), s1 = __ldg(sa + m + 8);
                float* c0 = C + (size_t)m * N + n;
                float* c1 = c0 + (size_t)8 * N;
#pragma unroll
                for (int j0 = 0; j0 < TILE_BN / 8; j0 += 8) {
                    float2 x[8], y[8], w[8];
#pragma unroll
                    for (int j = 0; j < 8; j++) {
                        x[j] = *(const float2*)(c0 + (j0 + j) * 8);
                        y[j] = *(const float2*)(c1 + (j0 + j) * 8);
                        w[j] = __ldg((const float2*)(sb + n + (j0 + j) * 8));
                    }
#pragma unroll
                    for (int j = 0; j < 8; j++) {
                        const int q = (j0 + j) * 4;
                        *(float2*)(c0 + (j0 + j) * 8) =
                            make_float2(fmaf(alpha, d[q] * (s0 * w[j].x), beta * x[j].x),
                                        fmaf(alpha, d[q + 1] * (s0 * w[j].y), beta * x[j].y));
                        *(float2*)(c1 + (j0 + j) * 8) =
                            make_float2(fmaf(alpha, d[q + 2] * (s1 * w[j].x), beta * y[j].x),
                                        fmaf(alpha, d[q + 3] * (s1 * w[j].y), beta * y[j].y));
                    }
                }
            }
            __syncwarp();
        }
        if (CLUSTER_M > 1) kopt::cluster_sync();
    }
}

// Any shape, in plain float32: 64 x 64 outputs a block, 4 x 4 a thread.
extern "C" __global__ void __launch_bounds__(256)
gemm_general(const float* __restrict__ A, const float* __restrict__ B, float* C, float alpha, float beta,
             int M, int N, int K) {
    __shared__ float ta[64][33], tb[32][64];
    const int t = threadIdx.x, tx = t & 15, ty = t >> 4;
    const int m0 = blockIdx.y * 64, n0 = blockIdx.x * 64;
    float sum[4][4] = {};
    for (int k0 = 0; k0 < K; k0 += 32) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int e = t + i * 256;
            const int am = m0 + (e >> 5), ak = k0 + (e & 31), bk = k0 + (e >> 6), bn = n0 + (e & 63);
            ta[e >> 5][e & 31] = am < M && ak < K ? A[(size_t)am * K + ak] : 0.f;
            tb[e >> 6][e & 63] = bk < K && bn < N ? B[(size_t)bk * N + bn] : 0.f;
        }
        __syncthreads();
        float part[4][4] = {};
#pragma unroll 8
        for (int k = 0; k < 32; k++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
#pragma unroll
                for (int j = 0; j < 4; j++) part[i][j] = fmaf(ta[ty * 4 + i][k], tb[k][tx + 16 * j], part[i][j]);
            }
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
#pragma unroll
            for (int j = 0; j < 4; j++) sum[i][j] += part[i][j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const int m = m0 + ty * 4 + i, n = n0 + tx + 16 * j;
            if (m < M && n < N) {
                const size_t at = (size_t)m * N + n;
                C[at] = fmaf(alpha, sum[i][j], beta * C[at]);
            }
        }
    }
}
