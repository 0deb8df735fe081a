// kopt: tune N_UNITS = 2, 1
// kopt: tune A_IN_REGS = 1, 2, 0
// kopt: tune CTA_PAIR = 1, 2
// kopt: tune TAKE_TURNS = 1, 0
// kopt: let MPAD = ceil_div(M, 256) * 256
// kopt: let NPAD = ceil_div(N, 256) * 256
// kopt: let KSTEPS = ceil_div(K, 64)
// kopt: let SAMPLERS = NPAD / 128
// kopt: let TILES_M = ceil_div(M, 128 * CTA_PAIR)
// kopt: let TILES_N = ceil_div(N, 128 * N_UNITS)
// kopt: let GRID_SIZE = min(TILES_M * TILES_N, SM_COUNT / CTA_PAIR) * CTA_PAIR
// kopt: scratch float As[MPAD * KSTEPS * 64]
// kopt: scratch float Bs[NPAD * KSTEPS * 64]
// kopt: scratch float invA[MPAD]
// kopt: scratch float limA[MPAD]
// kopt: scratch float invB[NPAD]
// kopt: scratch float limB[NPAD]
// kopt: launch shallow<<<dim3(ceil_div(N, 256), M, 1), 256>>>(A, B, C, alpha, beta, M, N, K) if K < 128
// kopt: launch split_a<1><<<SAMPLERS + MPAD, 128>>>(A, B, As, invA, limA, invB, limB, M, N, K, SAMPLERS) if K >= 128 && K <= 1024
// kopt: launch split_a<4><<<SAMPLERS + MPAD, 128>>>(A, B, As, invA, limA, invB, limB, M, N, K, SAMPLERS) if K > 1024 && K <= 4096
// kopt: launch split_a<8><<<SAMPLERS + MPAD, 128>>>(A, B, As, invA, limA, invB, limB, M, N, K, SAMPLERS) if K > 4096 && K <= 8192
// kopt: launch split_a<16><<<SAMPLERS + MPAD, 128>>>(A, B, As, invA, limA, invB, limB, M, N, K, SAMPLERS) if K > 8192
// kopt: launch split_b<<<dim3(SAMPLERS, KSTEPS, 1), 256>>>(B, Bs, invB, limB, N, K) if K >= 128
// kopt: launch multiply<<<GRID_SIZE, 384, 230528>>>(A, B, C, As, Bs, invA, limA, invB, limB, alpha, beta, M, N, K, TILES_M, TILES_N) if K >= 128 && CTA_PAIR == 1
// kopt: launch multiply<<<GRID_SIZE, 384, 230528>>>(A, B, C, As, Bs, invA, limA, invB, limB, alpha, beta, M, N, K, TILES_M, TILES_N) cluster(2, 1, 1) if K >= 128 && CTA_PAIR == 2
#include <cuda_fp16.h>
#include <kopt.cuh>

// A unit is 128 rows by 64 k: a swizzled tile of high halves, then one of low halves.
constexpr int kUnit = 32768, kLow = 16384, kSlots = 7;

__global__ void shallow(const float* __restrict__ A, const float* __restrict__ B, float* C,
                        float alpha, float beta, int M, int N, int K) {
    const int i = blockIdx.y, j = blockIdx.x * 256 + threadIdx.x;
    if (j >= N) return;
    double sum = 0.0;
    for (int k = 0; k < K; k++) sum += (double)A[(size_t)i * K + k] * (double)B[(size_t)k * N + j];
    const size_t at = (size_t)i * N + j;
    C[at] = (float)((double)alpha * sum + (double)beta * (double)C[at]);
}

__device__ __forceinline__ float two_to(int e) { return __int_as_float((127 + e) << 23); }

__device__ __forceinline__ int shift_for(float top, int target) {
    if (top == 0.f) return 0;
    const int e = (__float_as_int(top) >> 23) - 127;
    return max(-60, min(60, target - e));
}

// Splits eight values. `limit` grows to the size that an output (in scaled units) must have for
// underflow here to be below its rounding error. It is infinite after an overflow or a NaN.
__device__ __forceinline__ void split_eight(const float (&x)[8], float scale, uint4& hi, uint4& lo, float& limit) {
    unsigned h[4], l[4];
    float y[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
        y[i] = x[i] * scale;
        if (fabsf(y[i]) < 0.125f && x[i] != 0.f) limit += 8192.f;
        if (!(fabsf(y[i]) <= 65504.f)) limit = __int_as_float(0x7f800000);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const __half2 a = __floats2half2_rn(y[2 * i], y[2 * i + 1]);
        const float2 f = __half22float2(a);
        const __half2 b = __floats2half2_rn(y[2 * i] - f.x, y[2 * i + 1] - f.y);
        h[i] = *reinterpret_cast<const unsigned*>(&a);
        l[i] = *reinterpret_cast<const unsigned*>(&b);
    }
    hi = make_uint4(h[0], h[1], h[2], h[3]);
    lo = make_uint4(l[0], l[1], l[2], l[3]);
}

// One block per row of A. The first blocks choose the scales of B's columns from a sample.
template <int V> __global__ void __launch_bounds__(128)
split_a(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ As,
        float* __restrict__ invA, float* __restrict__ limA, float* __restrict__ invB, float* __restrict__ limB,
        int M, int N, int K, int samplers) {
    __shared__ float tops[4], limits[4];
    const int t = threadIdx.x;
    if ((int)blockIdx.x < samplers) {
        const int n = blockIdx.x * 128 + t;
        float top = 0.f;
        if (n < N) {
#pragma unroll 16
            for (int i = 0; i < 32; i++) top = fmaxf(top, fabsf(B[(size_t)((i * (K - 1)) / 31) * N + n]));
        }
        invB[n] = two_to(-shift_for(top, 11));
        limB[n] = 0.f;
        return;
    }
    const int row = blockIdx.x - samplers, steps = (K + 63) >> 6;
    const float* from = A + (size_t)min(row, M - 1) * K;
    const int have = row < M ? K : 0;
    float x[V][8];
    if ((K & 3) == 0) {
#pragma unroll
        for (int v = 0; v < V; v++) {
#pragma unroll
            for (int i = 0; i < 8; i += 4) {
                const int k = v * 1024 + t * 8 + i;
                float4 q = make_float4(0.f, 0.f, 0.f, 0.f);
                if (k < have) q = *(const float4*)(from + k);
                x[v][i] = q.x; x[v][i + 1] = q.y; x[v][i + 2] = q.z; x[v][i + 3] = q.w;
            }
        }
    } else {
#pragma unroll
        for (int v = 0; v < V; v++) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int k = v * 1024 + t * 8 + i;
                x[v][i] = k < have ? from[k] : 0.f;
            }
        }
    }
    float top = 0.f;
#pragma unroll
    for (int v = 0; v < V; v++) {
#pragma unroll
        for (int i = 0; i < 8; i++) top = fmaxf(top, fabsf(x[v][i]));
    }
#pragma unroll
    for (int o = 16; o; o >>= 1) top = fmaxf(top, __shfl_xor_sync(0xffffffffu, top, o));
    if ((t & 31) == 0) tops[t >> 5] = top;
    __syncthreads();
    top = fmaxf(fmaxf(tops[0], tops[1]), fmaxf(tops[2], tops[3]));
    const int shift = shift_for(top, 14);
    const float scale = two_to(shift);
    char* to = (char*)As + (size_t)(row >> 7) * steps * kUnit + (row & 127) * 128 + (((t ^ row) & 7) << 4);
    float limit = 0.f;
#pragma unroll
    for (int v = 0; v < V; v++) {
        const int kb = v * 16 + (t >> 3);
        if (kb < steps) {
            uint4 hi, lo;
            split_eight(x[v], scale, hi, lo, limit);
            *(uint4*)(to + (size_t)kb * kUnit) = hi;
            *(uint4*)(to + (size_t)kb * kUnit + kLow) = lo;
        }
    }
#pragma unroll
    for (int o = 16; o; o >>= 1) limit += __shfl_xor_sync(0xffffffffu, limit, o);
    if ((t & 31) == 0) limits[t >> 5] = limit;
    __syncthreads();
    if (t == 0) {
        invA[row] = two_to(-shift);
        limA[row] = limits[0] + limits[1] + limits[2] + limits[3] - 1.f;
    }
}

// Splits and transposes 64 x 128 values of B into one unit.
__global__ void __launch_bounds__(256)
split_b(const float* __restrict__ B, float* __restrict__ Bs, const float* __restrict__ invB, float* limB, int N, int K) {
    __shared__ uint4 tile[2048];
    const int t = threadIdx.x, r = t & 127, part = t >> 7;
    const int kb = gridDim.y - 1 - blockIdx.y;
    const int n = blockIdx.x * 128 + r, k0 = kb * 64 + part * 32;
    const int have = n < N ? K - k0 : 0;
    const float* from = B + (size_t)k0 * N + n;
    float x[4][8];
#pragma unroll
    for (int c = 0; c < 4; c++) {
#pragma unroll
        for (int i = 0; i < 8; i++) x[c][i] = c * 8 + i < have ? __ldcs(from + (c * 8 + i) * N) : 0.f;
    }
    const float scale = __int_as_float((254 << 23) - __float_as_int(invB[n]));
    float limit = 0.f;
#pragma unroll
    for (int c = 0; c < 4; c++) {
        uint4 hi, lo;
        split_eight(x[c], scale, hi, lo, limit);
        const int at = r * 8 + ((part * 4 + c) ^ (r & 7));
        tile[at] = hi;
        tile[at + 1024] = lo;
    }
    if (limit != 0.f) atomicAdd(limB + n, limit);
    __syncthreads();
    uint4* to = (uint4*)Bs + ((size_t)blockIdx.x * gridDim.y + kb) * 2048;
#pragma unroll
    for (int i = 0; i < 8; i++) to[i * 256 + t] = tile[i * 256 + t];
}

__device__ __forceinline__ void mb_wait(unsigned bar, unsigned parity) {
    asm volatile("{\n.reg .pred p;\nMB_AGAIN:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@p bra MB_DONE;\nbra MB_AGAIN;\nMB_DONE:\n}" ::"r"(bar), "r"(parity) : "memory");
}

__device__ __forceinline__ void mb_release(unsigned bar) {
    const unsigned lane = threadIdx.x & 31;
#if CTA_PAIR == 2
    if (lane < 2)
        asm volatile("{\n.reg .b32 ra;\nmapa.shared::cluster.u32 ra, %0, %1;\n"
                     "mbarrier.arrive.shared::cluster.b64 _, [ra];\n}" ::"r"(bar), "r"(lane) : "memory");
#else
    if (lane == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(bar) : "memory");
#endif
}

__device__ __forceinline__ void pair_sync() {
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void load_fragment(unsigned (&r)[4], unsigned at) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
}

__device__ __forceinline__ void next_slot(unsigned& slot, unsigned& phase) {
    if (++slot == kSlots) { slot = 0; phase ^= 1; }
}

// Gives the first units of A and B for a tile.
__device__ __forceinline__ void locate_tile(int tile, int tm, int tn, int& ua, int& ub) {
    constexpr int kGroup = 16 / CTA_PAIR;
    const int group = tile / (kGroup * tn), rest = tile - group * kGroup * tn;
    const int rows = min(kGroup, tm - group * kGroup), across = rest / rows;
    ua = (group * kGroup + rest - across * rows) * CTA_PAIR + blockIdx.x % CTA_PAIR;
    ub = across * N_UNITS;
}

__global__ void __launch_bounds__(384, 1)
multiply(const float* __restrict__ A, const float* __restrict__ B, float* C,
         const float* __restrict__ As, const float* __restrict__ Bs,
         const float* __restrict__ invA, const float* __restrict__ limA,
         const float* __restrict__ invB, const float* __restrict__ limB,
         float alpha, float beta, int M, int N, int K, int tm, int tn) {
    extern __shared__ uint4 dynamic_memory[];
    const unsigned raw = (unsigned)__cvta_generic_to_shared(dynamic_memory);
    const unsigned base = (raw + 1023u) & ~1023u;
    const char* const units = (const char*)dynamic_memory + (base - raw);
    const unsigned full = base + kSlots * kUnit, empty = full + 64;
    const int t = threadIdx.x, lane = t & 31;
    const int wg = __shfl_sync(0xffffffffu, t >> 7, 0);
    const int steps = (K + 63) >> 6, tiles = tm * tn;
    constexpr bool kTight = N_UNITS == 2 && A_IN_REGS == 2;

    if (t == 0) {
        for (int i = 0; i < kSlots; i++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(full + 8 * i), "r"(1) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty + 8 * i), "r"(8 * CTA_PAIR) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
#if CTA_PAIR == 2
    pair_sync();
#endif

    if (wg == 2) {
        kopt::shrink_registers<(kTight ? 24 : 40)>();
        if (t < 288) {
            unsigned slot = 0, phase = 1;
#pragma unroll 1
            for (int tile = blockIdx.x / CTA_PAIR; tile < tiles; tile += gridDim.x / CTA_PAIR) {
                int ua, ub;
                locate_tile(tile, tm, tn, ua, ub);
#pragma unroll 1
                for (int kb = 0; kb < steps; kb++) {
                    if (lane == 0) {
#pragma unroll
                        for (int u = 0; u <= N_UNITS; u++) {
                            const char* from = u == 0 ? (const char*)As + (size_t)(ua * steps + kb) * kUnit
                                                      : (const char*)Bs + (size_t)((ub + u - 1) * steps + kb) * kUnit;
                            const unsigned to = base + slot * kUnit, bar = full + 8 * slot;
                            mb_wait(empty + 8 * slot, phase);
                            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(bar), "r"(32768) : "memory");
                            if (CTA_PAIR == 2 && u > 0) {
                                const unsigned off = (blockIdx.x & 1) * kLow;
                                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                                             " [%0], [%1], %2, [%3], %4;"
                                             ::"r"(to + off), "l"(from + off), "r"(16384), "r"(bar), "h"((unsigned short)3) : "memory");
                            } else {
                                asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                                             ::"r"(to), "l"(from), "r"(32768), "r"(bar) : "memory");
                            }
                            next_slot(slot, phase);
                        }
                    }
                    __syncwarp();
                    const int left = steps - 1 - kb;
                    if (left < 8) {  // bring this tile of C into L2
                        const int m = ua * 128 + left * 16 + (lane >> 1);
#pragma unroll
                        for (int i = 0; i < 2 * N_UNITS; i++) {
                            const int n = ub * 128 + (2 * i + (lane & 1)) * 32;
                            if (m < M && n < N) asm volatile("prefetch.global.L2 [%0];" ::"l"(C + (size_t)m * N + n));
                        }
                    }
                }
            }
        }
#if CTA_PAIR == 2
        pair_sync();
#endif
    } else {
        kopt::grow_registers<(kTight ? 240 : 232)>();
        unsigned slot = 0, phase = 0;
        const unsigned mine = ((t >> 5) * 16 + (lane & 15)) * 128 + (((lane >> 4) ^ (lane & 7)) << 4);
#if TAKE_TURNS
        if (wg == 1) asm volatile("bar.arrive 1, 256;" ::: "memory");
#endif
#pragma unroll 1
        for (int tile = blockIdx.x / CTA_PAIR; tile < tiles; tile += gridDim.x / CTA_PAIR) {
            float acc[N_UNITS][64], d[64];
#pragma unroll
            for (int i = 0; i < 64; i++) {
                d[i] = 0.f;
#pragma unroll
                for (int u = 0; u < N_UNITS; u++) acc[u][i] = 0.f;
            }
#pragma unroll 1
            for (int kb = 0; kb < steps; kb++) {
                const unsigned slotA = slot;
                mb_wait(full + 8 * slot, phase);
                next_slot(slot, phase);
                const char* a = units + slotA * kUnit + wg * 8192;
#if A_IN_REGS >= 1
                unsigned ah[4][4];
#pragma unroll
                for (int k = 0; k < 4; k++) load_fragment(ah[k], base + slotA * kUnit + (mine ^ (k * 32)));
#endif
#if A_IN_REGS == 2
                unsigned al[4][4];
#pragma unroll
                for (int k = 0; k < 4; k++) load_fragment(al[k], base + slotA * kUnit + kLow + (mine ^ (k * 32)));
#endif
#pragma unroll
                for (int u = 0; u < N_UNITS; u++) {
                    mb_wait(full + 8 * slot, phase);
                    const char* b = units + slot * kUnit;
#if TAKE_TURNS
                    asm volatile("bar.sync %0, 256;" ::"r"(1 + wg) : "memory");
#endif
                    kopt::wgmma_begin();
                    // The small products go first, so that truncation does not touch them.
#pragma unroll
                    for (int k = 0; k < 4; k++) {
#if A_IN_REGS == 2
                        kopt::wgmma<__half>(d, al[k], kopt::Operand(b) + 32 * k, k > 0);
#else
                        kopt::wgmma<__half>(d, kopt::Operand(a) + (kLow + 32 * k), kopt::Operand(b) + 32 * k, k > 0);
#endif
                    }
#pragma unroll
                    for (int k = 0; k < 8; k++) {
                        const int off = (k < 4 ? kLow : 0) + 32 * (k & 3);
#if A_IN_REGS >= 1
                        kopt::wgmma<__half>(d, ah[k & 3], kopt::Operand(b) + off);
#else
                        kopt::wgmma<__half>(d, kopt::Operand(a) + 32 * (k & 3), kopt::Operand(b) + off);
#endif
                    }
                    kopt::wgmma_commit();
#if TAKE_TURNS
                    asm volatile("bar.arrive %0, 256;" ::"r"(2 - wg) : "memory");
#endif
                    kopt::wgmma_wait<0>(d);
                    if (u == (A_IN_REGS == 2 ? 0 : N_UNITS - 1)) mb_release(empty + 8 * slotA);
                    mb_release(empty + 8 * slot);
                    next_slot(slot, phase);
#pragma unroll
                    for (int i = 0; i < 64; i++) acc[u][i] += d[i];
                }
            }

            int ua, ub;
            locate_tile(tile, tm, tn, ua, ub);
            const int m0 = ua * 128 + (t >> 5) * 16 + (lane >> 2);
            const float ia0 = invA[m0], ia1 = invA[m0 + 8], la0 = limA[m0], la1 = limA[m0 + 8];
#pragma unroll
            for (int u = 0; u < N_UNITS; u++) {
                const int n0 = (ub + u) * 128 + (lane & 3) * 2;
                // Outputs that half's range might have harmed.
                unsigned marks[2] = {0u, 0u};
#pragma unroll
                for (int j = 0; j < 16; j++) {
                    const float2 lb = *(const float2*)(limB + n0 + 8 * j);
#pragma unroll
                    for (int e = 0; e < 4; e++) {
                        const float limit = ((e & 2) ? la1 : la0) + ((e & 1) ? lb.y : lb.x);
                        if (!(fabsf(acc[u][4 * j + e]) > limit)) marks[j >> 3] |= 1u << ((4 * j + e) & 31);
                    }
                }
                unsigned long long todo = ((unsigned long long)marks[1] << 32) | marks[0], done = 0;
                while (todo) {
                    const int i = __ffsll((long long)todo) - 1;
                    todo &= todo - 1;
                    const int m = m0 + (i & 2) * 4, n = n0 + (i >> 2) * 8 + (i & 1);
                    if (m >= M || n >= N) continue;
                    // A small output that comes from cancelling large products is fine. Others are redone.
                    const double limit = (double)(limA[m] + limB[n]) * (double)invA[m] * (double)invB[n];
                    const float* pa = A + (size_t)m * K;
                    const float* pb = B + n;
                    double sum = 0.0, mass = 0.0;
                    int k = 0;
#pragma unroll 1
                    for (; k < K && !(mass > limit); k += 8) {
                        float x[8], y[8];
#pragma unroll
                        for (int q = 0; q < 8; q++) {
                            x[q] = k + q < K ? pa[k + q] : 0.f;
                            y[q] = k + q < K ? pb[(k + q) * N] : 0.f;
                        }
#pragma unroll
                        for (int q = 0; q < 8; q++) {
                            const double p = (double)x[q] * (double)y[q];
                            sum += p;
                            mass += fabs(p);
                        }
                    }
                    if (k >= K) {
                        float* to = C + (size_t)m * N + n;
                        *to = (float)((double)alpha * sum + (double)beta * (double)*to);
                        done |= 1ull << i;
                    }
                }
                float* c0 = C + (size_t)m0 * N + n0;
                float* c1 = c0 + (size_t)8 * N;
                if (done == 0 && (N & 1) == 0 && m0 + 8 < M && (ub + u + 1) * 128 <= N) {
#pragma unroll
                    for (int g = 0; g < 16; g += 8) {
                        float2 old0[8], old1[8], ib[8];
#pragma unroll
                        for (int j = 0; j < 8; j++) {
                            old0[j] = __ldcs((const float2*)(c0 + 8 * (g + j)));
                            old1[j] = __ldcs((const float2*)(c1 + 8 * (g + j)));
                            ib[j] = *(const float2*)(invB + n0 + 8 * (g + j));
                        }
#pragma unroll
                        for (int j = 0; j < 8; j++) {
                            const int i = 4 * (g + j);
                            float2 r0, r1;
                            r0.x = fmaf(alpha, acc[u][i] * (ia0 * ib[j].x), beta * old0[j].x);
                            r0.y = fmaf(alpha, acc[u][i + 1] * (ia0 * ib[j].y), beta * old0[j].y);
                            r1.x = fmaf(alpha, acc[u][i + 2] * (ia1 * ib[j].x), beta * old1[j].x);
                            r1.y = fmaf(alpha, acc[u][i + 3] * (ia1 * ib[j].y), beta * old1[j].y);
                            __stcs((float2*)(c0 + 8 * (g + j)), r0);
                            __stcs((float2*)(c1 + 8 * (g + j)), r1);
                        }
                    }
                } else {
#pragma unroll
                    for (int i = 0; i < 64; i++) {
                        const int dn = (i >> 2) * 8 + (i & 1);
                        if (m0 + (i & 2) * 4 < M && n0 + dn < N && !((done >> i) & 1)) {
                            float* to = ((i & 2) ? c1 : c0) + dn;
                            *to = fmaf(alpha, acc[u][i] * (((i & 2) ? ia1 : ia0) * invB[n0 + dn]), beta * *to);
                        }
                    }
                }
                __syncwarp();
            }
        }
#if TAKE_TURNS
        if (wg == 0) asm volatile("bar.sync 1, 256;" ::: "memory");
#endif
#if CTA_PAIR == 2
        pair_sync();
#endif
    }
}
