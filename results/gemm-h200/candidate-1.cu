// kopt: tune BN = 256, 192
// kopt: tune USE_RED = 1, 0
// kopt: tune GROUP_M = 8, 4
// kopt: pick BN = 256, USE_RED = 1, GROUP_M = 8 if N <= 1773
// kopt: pick BN = 192, USE_RED = 1, GROUP_M = 8 if K <= 1254
// kopt: pick BN = 256, USE_RED = 1, GROUP_M = 8
// kopt: let KPAD = ceil_div(K, 32) * 32
// kopt: let NPAD = ceil_div(N, 16) * 16
// kopt: let TPROW = max(32, next_pow2(ceil_div(K, 32)))
// kopt: let NBLKB = ceil_div(N, 16)
// kopt: let NBLKA = ceil_div(M, 512 / TPROW)
// kopt: let NCLUS = min(SM_COUNT / 2, ceil_div(M, 256) * ceil_div(N, BN))
// kopt: scratch float Ap[M * KPAD]
// kopt: scratch float Bp[NPAD * KPAD]
// kopt: scratch float sa[M + 4]
// kopt: scratch float sb[NPAD]
// kopt: tensormap mapA = Ap dims(KPAD, M) strides(KPAD * 4) box(32, 128) swizzle(128)
// kopt: tensormap mapB = Bp dims(KPAD, NPAD) strides(KPAD * 4) box(32, BN / 2) swizzle(128)
// kopt: launch prep<<<NBLKA + NBLKB, 512>>>(A, B, Ap, Bp, sa, sb, M, N, K, TPROW, NBLKB)
// kopt: launch gemm_main<<<NCLUS * 2, 384, 215040>>>(mapA, mapB, C, sa, sb, alpha, beta, M, N, K) cluster(2, 1, 1)

#include <cuda_fp16.h>

typedef unsigned int u32;
typedef unsigned long long u64;

// ---------------------------------------------------------------- pre-pass

__device__ __forceinline__ int max_exp(float m) {
    int e = (int)(__float_as_uint(m) >> 23) & 255;
    return min(max(e, 15), 254);
}
__device__ __forceinline__ float fwd_scale(int e) { return __uint_as_float((u32)(268 - e) << 23); }
__device__ __forceinline__ float inv_scale(int e) { return __uint_as_float((u32)(e - 14) << 23); }

__device__ __forceinline__ void split2(float x, float y, float s, u32& hi, u32& lo) {
    x *= s;
    y *= s;
    __half2 h = __floats2half2_rn(x, y);
    float2 f = __half22float2(h);
    __half2 l = __floats2half2_rn(x - f.x, y - f.y);
    hi = *reinterpret_cast<u32*>(&h);
    lo = *reinterpret_cast<u32*>(&l);
}

__device__ __forceinline__ void load_b(float (&v)[8][4], const float* __restrict__ B,
                                       int k0, int n, int N, int K) {
    if ((N & 3) == 0 && n < N && k0 + 8 <= K) {
        const float* p = B + (size_t)k0 * N + n;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float4 x = __ldg(reinterpret_cast<const float4*>(p + i * N));
            v[i][0] = x.x; v[i][1] = x.y; v[i][2] = x.z; v[i][3] = x.w;
        }
    } else {
#pragma unroll
        for (int i = 0; i < 8; i++) {
#pragma unroll
            for (int c = 0; c < 4; c++)
                v[i][c] = (k0 + i < K && n + c < N) ? B[(k0 + i) * N + n + c] : 0.f;
        }
    }
}

// Packed rows: each 32 values of k take 128 bytes, 32 hi halves then 32 lo halves.
extern "C" __global__ void __launch_bounds__(512, 2)
prep(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ Ap,
     float* __restrict__ Bp, float* __restrict__ sa, float* __restrict__ sb,
     int M, int N, int K, int tpr, int nbb) {
    __shared__ float red[16][16];
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const int kp = (K + 31) & ~31;
    float v[8][4];
    if ((int)blockIdx.x < nbb) {
        const int cg = t & 3;
        const int n = blockIdx.x * 16 + cg * 4;
        float mx[4] = {0.f, 0.f, 0.f, 0.f};
#pragma unroll
        for (int i = 0; i < 8; i++) {
#pragma unroll
            for (int c = 0; c < 4; c++) v[i][c] = 0.f;
        }
        int k0 = (t >> 2) * 8;
#pragma unroll 1
        for (; k0 < kp; k0 += 1024) {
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
            for (int o = 4; o < 32; o <<= 1)
                mx[c] = fmaxf(mx[c], __shfl_xor_sync(0xffffffffu, mx[c], o));
            if (lane < 4) red[warp][cg * 4 + c] = mx[c];
        }
        __syncthreads();
        float m = 0.f;
#pragma unroll
        for (int w = 0; w < 16; w++) m = fmaxf(m, red[w][lane & 15]);
        const int e = max_exp(m);
        if (t < 16) sb[blockIdx.x * 16 + t] = inv_scale(e);
        const float s = fwd_scale(e);
#pragma unroll
        for (int c = 0; c < 4; c++) mx[c] = __shfl_sync(0xffffffffu, s, cg * 4 + c);
        k0 -= 1024;
#pragma unroll 1
        while (k0 >= 0) {
#pragma unroll
            for (int c = 0; c < 4; c++) {
                uint4 h, l;
                split2(v[0][c], v[1][c], mx[c], h.x, l.x);
                split2(v[2][c], v[3][c], mx[c], h.y, l.y);
                split2(v[4][c], v[5][c], mx[c], h.z, l.z);
                split2(v[6][c], v[7][c], mx[c], h.w, l.w);
                // Columns are permuted so that a GEMM thread owns 4 adjacent ones.
                const int p = blockIdx.x * 16 + (c >> 1) * 8 + cg * 2 + (c & 1);
                float* o = Bp + (size_t)p * kp + (k0 & ~31) + ((k0 & 31) >> 1);
                *reinterpret_cast<uint4*>(o) = h;
                *reinterpret_cast<uint4*>(o + 16) = l;
            }
            k0 -= 1024;
            if (k0 >= 0) load_b(v, B, k0, n, N, K);
        }
    } else {
        const int sh = __ffs(tpr) - 1;
        const int rl = t >> sh, tt = t & (tpr - 1);
        const int row = ((int)blockIdx.x - nbb) * (512 >> sh) + rl;
        const bool ok = row < M;
        const float* a = A + (size_t)(ok ? row : 0) * K;
        if ((K & 3) == 0) {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int k = (i * tpr + tt) * 4;
                float4 x = make_float4(0.f, 0.f, 0.f, 0.f);
                if (k < K) x = __ldcs(reinterpret_cast<const float4*>(a + k));
                v[i][0] = x.x; v[i][1] = x.y; v[i][2] = x.z; v[i][3] = x.w;
            }
        } else {
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const int k = (i * tpr + tt) * 4;
#pragma unroll
                for (int c = 0; c < 4; c++) v[i][c] = (k + c < K) ? a[k + c] : 0.f;
            }
        }
        float m = 0.f;
#pragma unroll
        for (int i = 0; i < 8; i++) {
#pragma unroll
            for (int c = 0; c < 4; c++) m = fmaxf(m, fabsf(v[i][c]));
        }
        m = __uint_as_float(__reduce_max_sync(0xffffffffu, __float_as_uint(m)));
        if (tpr > 32) {
            if (lane == 0) red[0][warp] = m;
            __syncthreads();
            const int wpr = tpr >> 5;
#pragma unroll 1
            for (int w = 0; w < wpr; w++) m = fmaxf(m, red[0][rl * wpr + w]);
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
}

// ---------------------------------------------------------------- GEMM

constexpr int TN = BN;
constexpr int NST = (TN == 256) ? 4 : 5;
constexpr int A_BYTES = 128 * 128;
constexpr int ST_BYTES = A_BYTES + TN * 128;
constexpr int NACC = TN / 2;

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

__device__ __forceinline__ void wg_mma(float (&d)[128], u64 a, u64 b, int acc) {
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %130, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {" REGS96 ","
        "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,"
        "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
        "}, %128, %129, p, 1, 1, 0, 0;\n}\n"
        : D32(0), D32(32), D32(64), D32(96)
        : "l"(a), "l"(b), "r"(acc));
}
__device__ __forceinline__ void wg_mma(float (&d)[96], u64 a, u64 b, int acc) {
    asm volatile(
        "{\n.reg .pred p;\nsetp.ne.b32 p, %98, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n192k16.f32.f16.f16 {" REGS96
        "}, %96, %97, p, 1, 1, 0, 0;\n}\n"
        : D32(0), D32(32), D32(64)
        : "l"(a), "l"(b), "r"(acc));
}

__device__ __forceinline__ u64 make_desc(u32 addr) {
    return (u64)((addr & 0x3FFFFu) >> 4) | (1ull << 16) | (64ull << 32) | (1ull << 62);
}

__device__ __forceinline__ void tile_pos(int t, int tm, int tn, int rank, int& m0, int& n0) {
    const int gm = GROUP_M;
    const int per = gm * tn;
    const int g = t / per;
    const int r = t - g * per;
    const int h = min(gm, tm - g * gm);
    const int c = r / h;
    m0 = (g * gm + r - c * h) * 256 + rank * 128;
    n0 = c * TN;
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
    if (left > 0) p[0] = (b != 0.f) ? fmaf(b, p[0], x.x) : x.x;
    if (left > 1) p[1] = (b != 0.f) ? fmaf(b, p[1], x.y) : x.y;
    if (left > 2) p[2] = (b != 0.f) ? fmaf(b, p[2], x.z) : x.z;
    if (left > 3) p[3] = (b != 0.f) ? fmaf(b, p[3], x.w) : x.w;
}

#define OUT0(g, s) scale4(d[8 * (g)], d[8 * (g) + 1], d[8 * (g) + 4], d[8 * (g) + 5], ra0, s, alpha)
#define OUT1(g, s) scale4(d[8 * (g) + 2], d[8 * (g) + 3], d[8 * (g) + 6], d[8 * (g) + 7], ra1, s, alpha)

extern "C" __global__ void __launch_bounds__(384, 1)
gemm_main(const __grid_constant__ CUtensorMap mapA, const __grid_constant__ CUtensorMap mapB,
          float* C, const float* __restrict__ sa, const float* __restrict__ sb,
          float alpha, float beta, int M, int N, int K) {
    extern __shared__ __align__(16) unsigned char smem_raw[];
    const u32 raw = (u32)__cvta_generic_to_shared(smem_raw);
    const u32 base = (raw + 1023u) & ~1023u;
    const u32 fullb = base + NST * ST_BYTES + 8192;
    const u32 emptyb = fullb + 64;
    const int tid = threadIdx.x, lane = tid & 31;
    const int warp = __shfl_sync(0xffffffffu, tid >> 5, 0);
    const int rank = blockIdx.x & 1;
    const int cid = blockIdx.x >> 1, ncl = gridDim.x >> 1;
    const int tm = (M + 255) >> 8, tn = (N + TN - 1) / TN;
    const int tiles = tm * tn;
    const int nkb = (K + 31) >> 5;

    if (tid == 0) {
#pragma unroll
        for (int s = 0; s < NST; s++) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(fullb + 8 * s) : "memory");
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 16;" :: "r"(emptyb + 8 * s) : "memory");
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
    cluster_sync_all();

    if (warp < 4) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (tid == 0) {
            int st = 0;
            u32 ph = 1;
            const bool pf = (beta != 0.f) && (N & 3) == 0;
#pragma unroll 1
            for (int t = cid; t < tiles; t += ncl) {
                int m0, n0;
                tile_pos(t, tm, tn, rank, m0, n0);
#pragma unroll 1
                for (int kb = 0; kb < nkb; kb++) {
                    mbar_wait(emptyb + 8 * st, ph);
                    const u32 fb = fullb + 8 * st;
                    const u32 dst = base + st * ST_BYTES;
                    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                                 :: "r"(fb), "r"((u32)ST_BYTES) : "memory");
                    asm volatile(
                        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                        ".multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;"
                        :: "r"(dst + A_BYTES + rank * (TN * 64)), "l"((u64)&mapB), "r"(fb),
                           "r"(kb * 32), "r"(n0 + rank * (TN / 2)), "h"((unsigned short)3)
                        : "memory");
                    asm volatile(
                        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                        " [%0], [%1, {%3, %4}], [%2];"
                        :: "r"(dst), "l"((u64)&mapA), "r"(fb), "r"(kb * 32), "r"(m0)
                        : "memory");
                    if (++st == NST) { st = 0; ph ^= 1; }
                    const int left = nkb - 1 - kb;
                    if (pf && left < 16) {
                        const u32 bytes = (u32)min(TN, N - n0) * 4u;
#pragma unroll 1
                        for (int i = 0; i < 8; i++) {
                            const int r = m0 + left * 8 + i;
                            if (r < M)
                                asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                                             :: "l"(__cvta_generic_to_global(C + (size_t)r * N + n0)), "r"(bytes)
                                             : "memory");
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
        float* ssb = reinterpret_cast<float*>(smem_raw + (base - raw) + NST * ST_BYTES) + cw * 256;
        // Long sums are flushed to C in pieces, to bound the accumulator's truncation error.
        const int chunk = nkb <= 128 ? 128 : 64;
        int st = 0;
        u32 ph = 0;
        float d[NACC];
#pragma unroll
        for (int i = 0; i < NACC; i++) d[i] = 0.f;

#pragma unroll 1
        for (int t = cid; t < tiles; t += ncl) {
            int m0, n0;
            tile_pos(t, tm, tn, rank, m0, n0);
            const int row = m0 + cw * 16 + (lane >> 2);
            const float ra0 = __ldg(sa + min(row, M - 1));
            const float ra1 = __ldg(sa + min(row + 8, M - 1));
            float cs[TN / 32];
#pragma unroll
            for (int i = 0; i < TN / 32; i++) cs[i] = __ldg(sb + min(n0 + i * 32 + lane, N - 1));

#pragma unroll 1
            for (int k0 = 0; k0 < nkb; k0 += chunk) {
                const int cnt = min(chunk, nkb - k0);
                int prev = 0;
#pragma unroll
                for (int i = 0; i < NACC; i++) asm volatile("" : "+f"(d[i]) :: "memory");
#pragma unroll 1
                for (int kb = 0; kb < cnt; kb++) {
                    mbar_wait(fullb + 8 * st, ph);
                    const u64 da = make_desc(base + st * ST_BYTES + wg * 8192);
                    const u64 db = make_desc(base + st * ST_BYTES + A_BYTES);
                    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
                    wg_mma(d, da + 4, db, kb);
                    wg_mma(d, da, db + 4, 1);
                    wg_mma(d, da, db, 1);
                    wg_mma(d, da + 6, db + 2, 1);
                    wg_mma(d, da + 2, db + 6, 1);
                    wg_mma(d, da + 2, db + 2, 1);
                    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
                    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
                    if (kb > 0 && lane < 2) mbar_arrive_cluster(emptyb + 8 * prev, lane);
                    prev = st;
                    if (++st == NST) { st = 0; ph ^= 1; }
                }
                asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
                for (int i = 0; i < NACC; i++) asm volatile("" : "+f"(d[i]) :: "memory");
                if (lane < 2) mbar_arrive_cluster(emptyb + 8 * prev, lane);

                __syncwarp();
#pragma unroll
                for (int i = 0; i < TN / 32; i++) ssb[i * 32 + lane] = cs[i];
                __syncwarp();

                const float b = (k0 == 0) ? beta : 1.f;
                const int col = n0 + (lane & 3) * 4;
                const float4* s4 = reinterpret_cast<const float4*>(ssb) + (lane & 3);
                float* p0 = C + (size_t)row * N + col;
                float* p1 = p0 + (size_t)8 * N;
                if ((N & 3) == 0 && m0 + 128 <= M && n0 + TN <= N) {
                    if (b == 0.f) {
#pragma unroll
                        for (int g = 0; g < TN / 16; g++) {
                            const float4 s = s4[g * 4];
                            __stcs(reinterpret_cast<float4*>(p0 + g * 16), OUT0(g, s));
                            __stcs(reinterpret_cast<float4*>(p1 + g * 16), OUT1(g, s));
                        }
                    } else if (USE_RED && b == 1.f) {
#pragma unroll
                        for (int g = 0; g < TN / 16; g++) {
                            const float4 s = s4[g * 4];
                            red4(p0 + g * 16, OUT0(g, s));
                            red4(p1 + g * 16, OUT1(g, s));
                        }
                    } else {
                        constexpr int GB = (TN == 256) ? 4 : 6;
#pragma unroll
                        for (int g0 = 0; g0 < TN / 16; g0 += GB) {
                            float4 c0[GB], c1[GB];
#pragma unroll
                            for (int j = 0; j < GB; j++) {
                                c0[j] = *reinterpret_cast<const float4*>(p0 + (g0 + j) * 16);
                                c1[j] = *reinterpret_cast<const float4*>(p1 + (g0 + j) * 16);
                            }
#pragma unroll
                            for (int j = 0; j < GB; j++) {
                                const int g = g0 + j;
                                const float4 s = s4[g * 4];
                                *reinterpret_cast<float4*>(p0 + g * 16) = axpy4(b, c0[j], OUT0(g, s));
                                *reinterpret_cast<float4*>(p1 + g * 16) = axpy4(b, c1[j], OUT1(g, s));
                            }
                        }
                    }
                } else {
                    const int l0 = (row < M) ? N - col : 0;
                    const int l1 = (row + 8 < M) ? N - col : 0;
#pragma unroll
                    for (int g = 0; g < TN / 16; g++) {
                        const float4 s = s4[g * 4];
                        edge4(p0 + g * 16, OUT0(g, s), l0 - g * 16, b);
                        edge4(p1 + g * 16, OUT1(g, s), l1 - g * 16, b);
                    }
                }
                __syncwarp();
            }
        }
        cluster_sync_all();
    }
}
