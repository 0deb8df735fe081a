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
// ======== A copy of kopt.cuh begins. The kernel follows it. ========
// Building blocks for fast kernels, for sm_80 and later. The last part needs Hopper (sm_90a).
//
// Blocks of threads are one-dimensional, in whole warps. T is float, __half or __nv_bfloat16.
#ifndef KOPT_CUH
#define KOPT_CUH
#include <cfloat>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define KOPT_FN __device__ __forceinline__

namespace kopt {

// ---- Single instructions

#ifdef __KOPT_EMULATOR__
#include <kopt_ptx.h>
#else
KOPT_FN unsigned shared_address(const void* p) { return unsigned(__cvta_generic_to_shared(p)); }

// 2^x in one instruction, with 2 ulp of error.
KOPT_FN float exp2_fast(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

KOPT_FN void prefetch_l2(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Hides where a value came from, so that the compiler drops what it derived from it.
// It takes a real instruction, with a zero that is only known at run time, since ptxas sees through an empty one.
KOPT_FN void forget(unsigned& word) {
    asm volatile("{ .reg .b32 z; mov.b32 z, %%dynamic_smem_size; shr.u32 z, z, 24; xor.b32 %0, %0, z; }" : "+r"(word));
}

KOPT_FN uint4 load_past_l1(const uint4* p) {
    uint4 v;
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
    return v;
}

// Starts to copy 4, 8 or 16 aligned bytes to shared memory. Unless `inside`, it reads nothing and writes zeros.
template <int BYTES = 16> KOPT_FN void cp_async(void* to, const void* from, bool inside = true) {
    const unsigned at = shared_address(to), count = inside ? BYTES : 0;
    if (BYTES == 16) asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(at), "l"(from), "r"(count) : "memory");
    else asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(at), "l"(from), "n"(BYTES), "r"(count) : "memory");
}
KOPT_FN void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the latest PENDING of this thread's groups.
template <int PENDING> KOPT_FN void cp_async_wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Four 8 x 8 matrices of 16-bit values. Lane l points at row l % 8 of matrix l / 8.
template <bool TRANSPOSED = false> KOPT_FN void ldmatrix(unsigned (&r)[4], const void* row) {
    if (TRANSPOSED) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
    else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                      : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// d (16 x 8) += a (16 x 16) b (16 x 8). Lane l has d's rows l / 4 and 8 + l / 4, at columns 2 * (l % 4) and the next.
template <class T> KOPT_FN void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
#define KOPT_MMA(T, NAME)                                                                                 \
    template <> KOPT_FN void mma<T>(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {    \
        asm("mma.sync.aligned.m16n8k16.row.col.f32." NAME "." NAME ".f32 "                                \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                             \
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                              \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                              \
    }
KOPT_MMA(__half, "f16")
KOPT_MMA(__nv_bfloat16, "bf16")
#endif

// ---- 16-byte accesses

template <class To, class From> KOPT_FN To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "the sizes must match");
    To to;
    memcpy(static_cast<void*>(&to), &from, sizeof(To));
    return to;
}

// Two floats as a pair of 16-bit values, and back. A word has room for just one float.
template <class T> KOPT_FN unsigned pack(float low, float high);
template <> KOPT_FN unsigned pack<float>(float low, float) { return __float_as_uint(low); }
template <> KOPT_FN unsigned pack<__half>(float low, float high) { return bit_cast<unsigned>(__floats2half2_rn(low, high)); }
template <> KOPT_FN unsigned pack<__nv_bfloat16>(float low, float high) { return bit_cast<unsigned>(__floats2bfloat162_rn(low, high)); }
template <class T> KOPT_FN float unpack(unsigned word, bool high);
template <> KOPT_FN float unpack<float>(unsigned word, bool) { return __uint_as_float(word); }
template <> KOPT_FN float unpack<__half>(unsigned word, bool high) { return __half2float(__ushort_as_half(high ? word >> 16 : word)); }
template <> KOPT_FN float unpack<__nv_bfloat16>(unsigned word, bool high) { return __uint_as_float(high ? word & 0xffff0000u : word << 16); }

// The greater of two words, element by element.
template <class T> KOPT_FN unsigned greater(unsigned a, unsigned b);
template <> KOPT_FN unsigned greater<float>(unsigned a, unsigned b) { return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b))); }
template <> KOPT_FN unsigned greater<__half>(unsigned a, unsigned b) { return bit_cast<unsigned>(__hmax2(bit_cast<__half2>(a), bit_cast<__half2>(b))); }
template <> KOPT_FN unsigned greater<__nv_bfloat16>(unsigned a, unsigned b) {
    return bit_cast<unsigned>(__hmax2(bit_cast<__nv_bfloat162>(a), bit_cast<__nv_bfloat162>(b)));
}

// 16 bytes in registers. Index it only with constants, as in an unrolled loop.
template <class T> struct Vec {
    static constexpr int size = 16 / sizeof(T), per_word = size / 4;
    unsigned word[4];

    KOPT_FN float operator[](int i) const { return unpack<T>(word[i / per_word], i % per_word); }
    KOPT_FN uint4 bits() const { return make_uint4(word[0], word[1], word[2], word[3]); }
    // The vector whose element i is f(i).
    template <class F> static KOPT_FN Vec of(F f) {
        Vec v;
#pragma unroll
        for (int w = 0; w < 4; ++w) v.word[w] = pack<T>(f(w * per_word), per_word == 2 ? f(2 * w + 1) : 0.0f);
        return v;
    }
    static KOPT_FN Vec all(float value) { return of([=](int) { return value; }); }
    // Between two passes, this keeps the vector packed in 4 registers.
    KOPT_FN void repack() {
#pragma unroll
        for (int w = 0; w < 4; ++w) forget(word[w]);
    }
};

// At a 16-byte aligned address. ONCE marks global data that will not be touched again.
template <bool ONCE = false, class T> KOPT_FN Vec<T> load16(const T* p) {
    const uint4* at = reinterpret_cast<const uint4*>(p);
    const uint4 v = ONCE ? load_past_l1(at) : *at;
    return {{v.x, v.y, v.z, v.w}};
}
template <bool ONCE = false, class T> KOPT_FN void store16(T* p, const Vec<T>& v) {
    if (ONCE) __stcs(reinterpret_cast<uint4*>(p), v.bits());
    else *reinterpret_cast<uint4*>(p) = v.bits();
}

// At any address, where only `count` elements remain. Loads give `padding` for the rest.
template <class T> KOPT_FN Vec<T> load16(const T* p, long long count, float padding = 0.0f) {
    if (count >= Vec<T>::size && size_t(p) % 16 == 0) return load16(p);
    return Vec<T>::of([&](int i) { return i < count ? float(p[i]) : padding; });
}
template <class T> KOPT_FN void store16(T* p, const Vec<T>& v, long long count) {
    if (count >= Vec<T>::size && size_t(p) % 16 == 0) return store16(p, v);
#pragma unroll
    for (int i = 0; i < Vec<T>::size; ++i)
        if (i < count) p[i] = T(v[i]);
}

// Cuts a row at any address into `head` elements, aligned `vectors`, and a tail.
struct Cut {
    int head, vectors;
    // The index of this thread's one element of the head or the tail. It has none if that is past the row.
    int loose;

    template <class T> KOPT_FN Cut(const T* row, int length)
        : head(min(length, int((0 - size_t(row)) % 16 / sizeof(T)))), vectors((length - head) / Vec<T>::size),
          loose(int(threadIdx.x) + (int(threadIdx.x) < head ? 0 : vectors * Vec<T>::size)) {}
};

// ---- Reductions and scans. Every thread must take part, and every one gets a result.

struct Sum { template <class V> KOPT_FN V operator()(V a, V b) const { return a + b; } };
struct Max { template <class V> KOPT_FN V operator()(V a, V b) const { return max(a, b); } };
struct Min { template <class V> KOPT_FN V operator()(V a, V b) const { return min(a, b); } };

// Over each group of LANES neighbours.
template <int LANES = 32, class V, class Op = Sum> KOPT_FN V warp_reduce(V v, Op op = {}) {
#pragma unroll
    for (int step = LANES / 2; step > 0; step /= 2) v = op(v, __shfl_xor_sync(0xffffffff, v, step));
    return v;
}

// Inclusive.
template <class V, class Op = Sum> KOPT_FN V warp_scan(V v, Op op = {}) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const V before = __shfl_up_sync(0xffffffff, v, step);
        if (int(threadIdx.x % 32) >= step) v = op(before, v);
    }
    return v;
}

// Lane w gets what the last lane of warp w gave, and lanes with no such warp get `identity`.
template <class V> KOPT_FN V gather_warps(V v, V identity) {
    __shared__ V given[32];
    const unsigned lane = threadIdx.x % 32;
    if (lane == 31) given[threadIdx.x / 32] = v;
    __syncthreads();
    v = lane < blockDim.x / 32 ? given[lane] : identity;
    __syncthreads();
    return v;
}

template <class V, class Op = Sum> KOPT_FN V block_reduce(V v, Op op = {}, V identity = {}) {
    return warp_reduce(gather_warps(warp_reduce(v, op), identity), op);
}

template <class V, class Op = Sum> KOPT_FN V block_scan(V v, Op op = {}, V identity = {}) {
    v = warp_scan(v, op);
    const int warp = threadIdx.x / 32;
    const V before = __shfl_sync(0xffffffff, warp_scan(gather_warps(v, identity), op), max(warp - 1, 0));
    return warp > 0 ? op(before, v) : v;
}

// ---- Online softmax: in one pass, the greatest value and the sum of exp(value - top). Pad with -INFINITY.

constexpr float LOG2_E = 1.4426950408889634f;

struct Softmax {
    float top = -FLT_MAX, sum = 0.0f;

    KOPT_FN float weight(float value) const { return exp2_fast((value - top) * LOG2_E); }
    KOPT_FN void raise(float higher) {
        const float old = top;
        top = fmaxf(top, higher);
        sum *= weight(old);
    }
    KOPT_FN void add(float value) { raise(value), sum += weight(value); }
    template <class T, int COUNT> KOPT_FN void add(const Vec<T> (&v)[COUNT]) {
        unsigned highest = v[0].word[0];
#pragma unroll
        for (int i = 1; i < 4 * COUNT; ++i) highest = greater<T>(highest, v[i / 4].word[i % 4]);
        raise(fmaxf(unpack<T>(highest, false), unpack<T>(highest, true)));
#pragma unroll
        for (int i = 0; i < COUNT * Vec<T>::size; ++i) sum += weight(v[i / Vec<T>::size][i % Vec<T>::size]);
    }
    // These merge all threads' values.
    KOPT_FN void across_warp() { raise(warp_reduce(top, Max{})), sum = warp_reduce(sum); }
    KOPT_FN void across_block() {
        across_warp();
        const float2 warps = gather_warps(make_float2(top, sum), make_float2(-FLT_MAX, 0.0f));
        top = warps.x, sum = warps.y;
        across_warp();
    }
};

// ---- Tiles in shared memory

// The byte offset of a 16-bit element in a tile with rows of 64. Each row's 16-byte pieces are
// permuted, so that a column of them hits all banks. TMA's swizzle(128) and wgmma use this layout.
KOPT_FN int swizzled(int row, int col) { return row * 128 + (col * 2 ^ row % 8 * 16); }

// Calls use(step, stage) for each step, once the cp_async copies of fetch(step, stage) have landed.
// It keeps STAGES - 1 steps in flight. Synchronize before reusing the stages afterwards.
template <int STAGES, class Fetch, class Use> KOPT_FN void pipeline(int steps, Fetch fetch, Use use) {
    static_assert(STAGES >= 2, "one stage is read while another fills");
#pragma unroll
    for (int step = 0; step < STAGES - 1; ++step) {
        if (step < steps) fetch(step, step);
        cp_async_commit();
    }
    for (int step = 0; step < steps; ++step) {
        cp_async_wait<STAGES - 2>();
        __syncthreads();
        if (step + STAGES - 1 < steps) fetch(step + STAGES - 1, (step + STAGES - 1) % STAGES);
        cp_async_commit();
        use(step, step % STAGES);
    }
}

// ---- Hopper

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900

// Among `threads` threads that name the same id, from 1 to 15. Those that only arrive do not wait.
KOPT_FN void group_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
KOPT_FN void group_arrive(int id, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
KOPT_FN void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
// Between a thread's own writes to shared memory and the barrier after which TMA or wgmma reads them.
KOPT_FN void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Moves registers between warpgroups. It needs __launch_bounds__(threads, 1), and one if / else for the roles.
template <int COUNT> KOPT_FN void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> KOPT_FN void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// An mbarrier, in shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
    unsigned long long state;

    // One thread does this, and then the block or the cluster synchronizes.
    KOPT_FN void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
        fence_async();
    }
    KOPT_FN void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }
    KOPT_FN void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
    }
    // At this barrier's twin in a block of the cluster, which must not have exited.
    KOPT_FN void arrive_in(int rank) {
        asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
                     ::"r"(shared_address(this)), "r"(rank) : "memory");
    }
    // For the end of a phase. They count from 0, and -1 is over from the start.
    KOPT_FN void wait(int phase) {
        for (unsigned over = 0; !over;)
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                         : "=r"(over) : "r"(shared_address(this)), "r"(phase & 1) : "memory");
    }
};

// Stages that one thread fills by TMA and others read. Step s uses stage s % STAGES.
template <int STAGES> struct Ring {
    Barrier full[STAGES], empty[STAGES];

    // `releases` is how many calls free a stage.
    KOPT_FN void init(int releases) {
        for (int stage = 0; stage < STAGES; ++stage) full[stage].init(1), empty[stage].init(releases);
    }
    // Waits for the stage to be free, and returns the barrier for the loads that bring `bytes`.
    KOPT_FN Barrier& claim(unsigned step, int bytes) {
        empty[step % STAGES].wait(step / STAGES - 1);
        full[step % STAGES].arrive_expecting(bytes);
        return full[step % STAGES];
    }
    KOPT_FN void wait(unsigned step) { full[step % STAGES].wait(step / STAGES); }
    KOPT_FN void release(unsigned step) { empty[step % STAGES].arrive(); }
    KOPT_FN void release_in(unsigned step, int rank) { empty[step % STAGES].arrive_in(rank); }
};

// One thread copies a box of a tensor map. Coordinates count elements, the innermost first.
// A swizzled box needs shared memory aligned to 1024 bytes, and any other to 128.
KOPT_FN void tma_load(void* to, const void* map, Barrier& done, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
                 ::"r"(shared_address(to)), "l"(map), "r"(shared_address(&done)), "r"(x), "r"(y) : "memory");
}
KOPT_FN void tma_load(void* to, const void* map, Barrier& done, int x, int y, int z) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
                 ::"r"(shared_address(to)), "l"(map), "r"(shared_address(&done)), "r"(x), "r"(y), "r"(z) : "memory");
}
// To the same place and barrier in each of the cluster's `blocks`.
KOPT_FN void tma_multicast(void* to, const void* map, Barrier& done, int x, int y, int blocks) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {%3, %4}], [%2], %5;"
                 ::"r"(shared_address(to)), "l"(map), "r"(shared_address(&done)), "r"(x), "r"(y), "h"((unsigned short)((1 << blocks) - 1)) : "memory");
}
KOPT_FN void tma_store(const void* map, const void* from, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1]; cp.async.bulk.commit_group;"
                 ::"l"(map), "r"(shared_address(from)), "r"(x), "r"(y) : "memory");
}
KOPT_FN void tma_store(const void* map, const void* from, int x, int y, int z) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1]; cp.async.bulk.commit_group;"
                 ::"l"(map), "r"(shared_address(from)), "r"(x), "r"(y), "r"(z) : "memory");
}
// Until all but the latest PENDING of this thread's stores have left shared memory. It must, before it exits.
template <int PENDING> KOPT_FN void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// A wgmma operand in `swizzled` tiles. Where k runs along a row, the next 16 k are 32 bytes on. Where n does
// (a TRANSPOSED b), they are 2048 bytes on, and the tiles for each 64 n are `panel_bytes` apart.
struct Operand {
    unsigned long long bits;

    KOPT_FN explicit Operand(const void* tile, int panel_bytes = 16)
        : bits((shared_address(tile) & 0x3ffff) >> 4 | unsigned(panel_bytes >> 4) << 16 | 64ull << 32 | 1ull << 62) {}
    KOPT_FN Operand operator+(int bytes) const {
        Operand moved = *this;
        moved.bits += bytes >> 4;
        return moved;
    }
};

// A warpgroup calls wgmma_begin, then wgmma any number of times, wgmma_commit, and wgmma_wait before it touches d.
KOPT_FN void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KOPT_FN void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> KOPT_FN void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }
template <int PENDING, int COUNT> KOPT_FN void wgmma_wait(float (&d)[COUNT]) {
    wgmma_wait<PENDING>();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

#define KOPT_D8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define KOPT_D32(i) KOPT_D8(i), KOPT_D8(i + 8), KOPT_D8(i + 16), KOPT_D8(i + 24)
#define KOPT_D64(i) KOPT_D32(i), KOPT_D32(i + 32)
#define KOPT_D96(i) KOPT_D64(i), KOPT_D32(i + 64)
#define KOPT_D128(i) KOPT_D64(i), KOPT_D64(i + 64)
#define KOPT_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define KOPT_R30 KOPT_TEN() KOPT_TEN(1) KOPT_TEN(2)
#define KOPT_R60 KOPT_R30 KOPT_TEN(3) KOPT_TEN(4) KOPT_TEN(5)
#define KOPT_R90 KOPT_R60 KOPT_TEN(6) KOPT_TEN(7) KOPT_TEN(8)
#define KOPT_R32 KOPT_R30 "%30,%31"
#define KOPT_R64 KOPT_R60 "%60,%61,%62,%63"
#define KOPT_R96 KOPT_R90 "%90,%91,%92,%93,%94,%95"
#define KOPT_R128 KOPT_R90 KOPT_TEN(9) KOPT_TEN(10) KOPT_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
// The last seven arguments number the operands that follow the SUMS accumulators.
#define KOPT_WGMMA(T, NAME, WIDTH, SUMS, B, ADD, TURN, A0, A1, A2, A3)                                                        \
    template <int TURNED> KOPT_FN void wgmma_of(T*, float (&d)[SUMS], Operand a, Operand b, int add) {                        \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH "k16.f32." NAME  \
                     "." NAME " {" KOPT_R##SUMS "}, %" #A0 ", %" #B ", p, 1, 1, 0, %" #TURN "; }"                             \
                     : KOPT_D##SUMS(0) : "l"(b.bits), "r"(add), "n"(TURNED), "l"(a.bits));                                    \
    }                                                                                                                         \
    template <int TURNED> KOPT_FN void wgmma_of(T*, float (&d)[SUMS], const unsigned (&a)[4], Operand b, int add) {           \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH "k16.f32." NAME  \
                     "." NAME " {" KOPT_R##SUMS "}, {%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", p, 1, 1, %" #TURN "; }"   \
                     : KOPT_D##SUMS(0) : "l"(b.bits), "r"(add), "n"(TURNED), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));     \
    }
#define KOPT_WGMMAS(T, NAME)                                  \
    KOPT_WGMMA(T, NAME, 64, 32, 32, 33, 34, 35, 36, 37, 38)   \
    KOPT_WGMMA(T, NAME, 128, 64, 64, 65, 66, 67, 68, 69, 70)  \
    KOPT_WGMMA(T, NAME, 192, 96, 96, 97, 98, 99, 100, 101, 102) \
    KOPT_WGMMA(T, NAME, 256, 128, 128, 129, 130, 131, 132, 133, 134)
KOPT_WGMMAS(__half, "f16")
KOPT_WGMMAS(__nv_bfloat16, "bf16")

// d (64 x n) = a (64 x 16) b (16 x n), plus d if `add`, where n = 2 * COUNT is 64, 128, 192 or 256. `a` is an Operand,
// or registers as for mma. Each warp has 16 rows, and d[4 * j] to d[4 * j + 3] are mma's d for the columns from 8 * j.
template <class T, bool TRANSPOSED = false, int COUNT, class A>
KOPT_FN void wgmma(float (&d)[COUNT], const A& a, Operand b, bool add = true) {
    wgmma_of<TRANSPOSED>(static_cast<T*>(nullptr), d, a, b, add);
}

#endif
}  // namespace kopt
#endif
// ======== The copy of kopt.cuh ends. ========
#ifndef TILE_BN
#define TILE_BN 128
#endif
#ifndef CLUSTER_M
#define CLUSTER_M 1
#endif
#ifndef GROUP_M
#define GROUP_M 16
#endif
#ifndef NSTG
#define NSTG 6
#endif
#ifndef SMEM_TOTAL
#define SMEM_TOTAL 197632
#endif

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
