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
#ifndef ROW_MODE
#define ROW_MODE 4
#endif
#ifndef LOAD_HINT
#define LOAD_HINT 0
#endif
#ifndef VECTORS
#define VECTORS 4
#endif
#ifndef STORE_HINT
#define STORE_HINT 0
#endif
#ifndef REPEAT
#define REPEAT 4
#endif
#ifndef RING_DEPTH
#define RING_DEPTH 2
#endif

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
