// kopt: tune LANES = 96, 192, 64, 32
// kopt: tune ROWS = 2, 1, 4
// kopt: tune LOAD_HINT = 0, 1, 2, 3, 4
// kopt: tune STORE_HINT = 0, 1
// kopt: tune EARLY = 1, 0
// kopt: launch add_layernorm<<<8192 / ROWS, ROWS * LANES>>>(x, residual, weight, bias, out0, out1)
// ======== A copy of kopt.cuh begins. The kernel follows it. ========
// Building blocks for fast kernels, for sm_70 and later. ldmatrix and mma need sm_75, and bfloat16 or TF32 products sm_80.
// The last part needs sm_90 or later, and its wgmma and moves of registers need Hopper itself (sm_90a).
//
// Blocks of threads are one-dimensional, in whole warps. T is float, __half or __nv_bfloat16.
#ifndef KOPT_CUH
#define KOPT_CUH
#include <cfloat>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define KOPT_FN __device__ __forceinline__
// A later card runs that code too, if this is defined first.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define KOPT_BEFORE_AMPERE
#endif

namespace kopt {

// What tensor cores multiply, beside __half and __nv_bfloat16. Of a float they drop the last 13 bits.
struct Tf32 { float value; };
struct E4m3 { unsigned char bits; };
struct E5m2 { unsigned char bits; };
struct Int8 { signed char value; };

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

// To the nearest TF32, which halves the error of dropping bits, and removes its lean towards zero.
KOPT_FN float round_tf32(float x) {
    unsigned bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return __uint_as_float(bits);
}

KOPT_FN void prefetch_l2(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }

// Hides where a value came from, so that the compiler drops what it derived from it.
// It takes a real instruction, with a zero that is only known at run time, since ptxas sees through an empty one.
KOPT_FN void forget(unsigned& word) {
    asm volatile("{ .reg .b32 z; mov.b32 z, %%dynamic_smem_size; shr.u32 z, z, 24; xor.b32 %0, %0, z; }" : "+r"(word));
}

#ifdef KOPT_BEFORE_AMPERE
KOPT_FN uint4 load_past_l1(const uint4* p) { return __ldg(p); }

// There is no asynchronous copy, so each goes through registers, and lands at once.
template <int BYTES = 16> KOPT_FN void cp_async(void* to, const void* from, bool inside = true) {
    if (BYTES == 16) *static_cast<uint4*>(to) = inside ? *static_cast<const uint4*>(from) : uint4{};
    else if (BYTES == 8) *static_cast<uint2*>(to) = inside ? *static_cast<const uint2*>(from) : uint2{};
    else *static_cast<unsigned*>(to) = inside ? *static_cast<const unsigned*>(from) : 0;
}
KOPT_FN void cp_async_commit() { asm volatile("" ::: "memory"); }
template <int PENDING> KOPT_FN void cp_async_wait() { asm volatile("" ::: "memory"); }
#else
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
#endif

// Four 8 x 8 matrices of 16-bit values. Lane l points at row l % 8 of matrix l / 8.
template <bool TRANSPOSED = false> KOPT_FN void ldmatrix(unsigned (&r)[4], const void* row) {
    if (TRANSPOSED) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
    else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                      : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(row)) : "memory");
}

// d (16 x 8) += a (16 x k) b (k x 8), where k is 32 bytes of T. Int8 has sums of int.
// Lane l has d's rows l / 4 and 8 + l / 4, at columns 2 * (l % 4) and the next.
template <class T> KOPT_FN void mma(float (&)[4], const unsigned (&)[4], unsigned, unsigned) {
    static_assert(sizeof(T) == 0, "mma with float sums takes __half, E4m3 or E5m2, and from sm_80 on __nv_bfloat16 or Tf32");
}
template <class T> KOPT_FN void mma(int (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
#ifdef KOPT_BEFORE_AMPERE
// Turing's instructions take half as much of k, and for Int8 half the rows.
template <> KOPT_FN void mma<__half>(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
    for (int k = 0; k < 2; ++k)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[2 * k]), "r"(a[2 * k + 1]), "r"(k ? b1 : b0));
}
template <> KOPT_FN void mma<Int8>(int (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i / 2 ? b1 : b0));
}
#else
#define KOPT_MMA(T, SUM, R, FORM)                                                                         \
    template <> KOPT_FN void mma<T>(SUM (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {      \
        asm("mma.sync.aligned.m16n8" FORM " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : R(d[0]), R(d[1]), R(d[2]), R(d[3])                                                          \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));                              \
    }
KOPT_MMA(__half, float, "+f", "k16.row.col.f32.f16.f16.f32")
KOPT_MMA(__nv_bfloat16, float, "+f", "k16.row.col.f32.bf16.bf16.f32")
KOPT_MMA(Tf32, float, "+f", "k8.row.col.f32.tf32.tf32.f32")
KOPT_MMA(Int8, int, "+r", "k32.row.col.s32.s8.s8.s32")
#endif
#endif

// ---- 16-byte accesses

template <class To, class From> KOPT_FN To bit_cast(const From& from) {
    static_assert(sizeof(To) == sizeof(From), "the sizes must match");
    To to;
    memcpy(static_cast<void*>(&to), &from, sizeof(To));
    return to;
}

// Two floats as a pair of 16-bit values, and back. A word has room for just one float.
#define KOPT_NO_SUCH_VEC static_assert(sizeof(T) == 0, "a Vec's elements can be read and made only for float, __half and __nv_bfloat16; for other types use its four words")
template <class T> KOPT_FN unsigned pack(float, float) { KOPT_NO_SUCH_VEC; return 0; }
template <> KOPT_FN unsigned pack<float>(float low, float) { return __float_as_uint(low); }
template <> KOPT_FN unsigned pack<__half>(float low, float high) { return bit_cast<unsigned>(__floats2half2_rn(low, high)); }
template <> KOPT_FN unsigned pack<__nv_bfloat16>(float low, float high) { return bit_cast<unsigned>(__floats2bfloat162_rn(low, high)); }
template <class T> KOPT_FN float unpack(unsigned, bool) { KOPT_NO_SUCH_VEC; return 0; }
template <> KOPT_FN float unpack<float>(unsigned word, bool) { return __uint_as_float(word); }
template <> KOPT_FN float unpack<__half>(unsigned word, bool high) { return __half2float(__ushort_as_half(high ? word >> 16 : word)); }
template <> KOPT_FN float unpack<__nv_bfloat16>(unsigned word, bool high) { return __uint_as_float(high ? word & 0xffff0000u : word << 16); }

// The greater of two words, element by element.
#ifdef KOPT_BEFORE_AMPERE
template <class T> KOPT_FN unsigned greater(unsigned a, unsigned b) {
    return pack<T>(fmaxf(unpack<T>(a, false), unpack<T>(b, false)), fmaxf(unpack<T>(a, true), unpack<T>(b, true)));
}
#else
template <class T> KOPT_FN unsigned greater(unsigned a, unsigned b);
template <> KOPT_FN unsigned greater<float>(unsigned a, unsigned b) { return __float_as_uint(fmaxf(__uint_as_float(a), __uint_as_float(b))); }
template <> KOPT_FN unsigned greater<__half>(unsigned a, unsigned b) { return bit_cast<unsigned>(__hmax2(bit_cast<__half2>(a), bit_cast<__half2>(b))); }
template <> KOPT_FN unsigned greater<__nv_bfloat16>(unsigned a, unsigned b) {
    return bit_cast<unsigned>(__hmax2(bit_cast<__nv_bfloat162>(a), bit_cast<__nv_bfloat162>(b)));
}
#endif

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

// ---- fp8 products. Ada's and Hopper's fp8 units keep only about 14 bits of a sum, so restart it every 128 k.

#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204 && !defined(KOPT_BEFORE_AMPERE)
KOPT_MMA(E4m3, float, "+f", "k32.row.col.f32.e4m3.e4m3.f32")
KOPT_MMA(E5m2, float, "+f", "k32.row.col.f32.e5m2.e5m2.f32")
#else
// Bytes 0 and 2 of a word, as halves.
KOPT_FN unsigned widen(E5m2, unsigned word) { return (word & 0x00ff00ff) << 8; }
KOPT_FN unsigned widen(E4m3, unsigned word) {
    const unsigned size = word & 0x007f007f, nan = (size + 0x00010001) & 0x00800080;
    return bit_cast<unsigned>(__hmul2(bit_cast<__half2>((word & 0x00800080) << 8 | (size | nan) << 7), __floats2half2_rn(256.0f, 256.0f)));
}
template <class T> KOPT_FN void mma_widened(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#pragma unroll
    for (int odd = 0; odd <= 8; odd += 8) {
        const unsigned wide[4] = {widen(T{}, a[0] >> odd), widen(T{}, a[1] >> odd), widen(T{}, a[2] >> odd), widen(T{}, a[3] >> odd)};
        mma<__half>(d, wide, widen(T{}, b0 >> odd), widen(T{}, b1 >> odd));
    }
}
template <> KOPT_FN void mma<E4m3>(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_widened<E4m3>(d, a, b0, b1); }
template <> KOPT_FN void mma<E5m2>(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma_widened<E5m2>(d, a, b0, b1); }
#endif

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
    // Keeps the phase from ending until this thread's cp_async copies so far have landed. It is no arrival.
    KOPT_FN void expect_copies() { asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory"); }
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

// A wgmma operand in `swizzled` tiles. Where k runs along a row, the next product's are 32 bytes on. Where n does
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
template <int PENDING, int COUNT> KOPT_FN void wgmma_wait(int (&d)[COUNT]) {
    wgmma_wait<PENDING>();
#pragma unroll
    for (int i = 0; i < COUNT; ++i) asm volatile("" : "+r"(d[i])::"memory");
}

#define KOPT_D8(R, i) R(d[i]), R(d[i + 1]), R(d[i + 2]), R(d[i + 3]), R(d[i + 4]), R(d[i + 5]), R(d[i + 6]), R(d[i + 7])
#define KOPT_D32(R, i) KOPT_D8(R, i), KOPT_D8(R, i + 8), KOPT_D8(R, i + 16), KOPT_D8(R, i + 24)
#define KOPT_D64(R, i) KOPT_D32(R, i), KOPT_D32(R, i + 32)
#define KOPT_D96(R, i) KOPT_D64(R, i), KOPT_D32(R, i + 64)
#define KOPT_D128(R, i) KOPT_D64(R, i), KOPT_D64(R, i + 64)
#define KOPT_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define KOPT_R30 KOPT_TEN() KOPT_TEN(1) KOPT_TEN(2)
#define KOPT_R60 KOPT_R30 KOPT_TEN(3) KOPT_TEN(4) KOPT_TEN(5)
#define KOPT_R90 KOPT_R60 KOPT_TEN(6) KOPT_TEN(7) KOPT_TEN(8)
#define KOPT_R32 KOPT_R30 "%30,%31"
#define KOPT_R64 KOPT_R60 "%60,%61,%62,%63"
#define KOPT_R96 KOPT_R90 "%90,%91,%92,%93,%94,%95"
#define KOPT_R128 KOPT_R90 KOPT_TEN(9) KOPT_TEN(10) KOPT_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127"
// What follows the predicate: signs for floats, and for 16-bit types which operands in shared memory are transposed.
#define KOPT_TURNS(turns) ", 1, 1, " turns
#define KOPT_SIGNS(turns) ", 1, 1"
#define KOPT_PLAIN(turns) ""
// The last seven arguments number the operands that follow the SUMS accumulators.
#define KOPT_WGMMA(T, SUM, R, FORM, TAIL, WIDTH, SUMS, B, ADD, TURN, A0, A1, A2, A3)                                          \
    template <int TURN_A, int TURN_B> KOPT_FN void wgmma_of(T*, SUM (&d)[SUMS], Operand a, Operand b, int add) {              \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH FORM             \
                     " {" KOPT_R##SUMS "}, %" #A0 ", %" #B ", p" TAIL("%" #A1 ", %" #TURN) "; }"                              \
                     : KOPT_D##SUMS(R, 0) : "l"(b.bits), "r"(add), "n"(TURN_B), "l"(a.bits), "n"(TURN_A));                    \
    }                                                                                                                         \
    template <int, int TURN_B> KOPT_FN void wgmma_of(T*, SUM (&d)[SUMS], const unsigned (&a)[4], Operand b, int add) {        \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #WIDTH FORM             \
                     " {" KOPT_R##SUMS "}, {%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", p" TAIL("%" #TURN) "; }"           \
                     : KOPT_D##SUMS(R, 0) : "l"(b.bits), "r"(add), "n"(TURN_B), "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));  \
    }
#define KOPT_WGMMAS(T, SUM, R, FORM, TAIL)                                    \
    KOPT_WGMMA(T, SUM, R, FORM, TAIL, 64, 32, 32, 33, 34, 35, 36, 37, 38)     \
    KOPT_WGMMA(T, SUM, R, FORM, TAIL, 128, 64, 64, 65, 66, 67, 68, 69, 70)    \
    KOPT_WGMMA(T, SUM, R, FORM, TAIL, 192, 96, 96, 97, 98, 99, 100, 101, 102) \
    KOPT_WGMMA(T, SUM, R, FORM, TAIL, 256, 128, 128, 129, 130, 131, 132, 133, 134)
KOPT_WGMMAS(__half, float, "+f", "k16.f32.f16.f16", KOPT_TURNS)
KOPT_WGMMAS(__nv_bfloat16, float, "+f", "k16.f32.bf16.bf16", KOPT_TURNS)
KOPT_WGMMAS(Tf32, float, "+f", "k8.f32.tf32.tf32", KOPT_SIGNS)
KOPT_WGMMAS(E4m3, float, "+f", "k32.f32.e4m3.e4m3", KOPT_SIGNS)
KOPT_WGMMAS(E5m2, float, "+f", "k32.f32.e5m2.e5m2", KOPT_SIGNS)
KOPT_WGMMAS(Int8, int, "+r", "k32.s32.s8.s8", KOPT_PLAIN)

// d (64 x n) = a (64 x k) b (k x n), plus d if `add`, where k is 32 bytes of T, and n = 2 * COUNT is 64, 128, 192 or 256.
// `a` is an Operand, or registers as for mma. Each warp has 16 rows, and d[4 * j] to d[4 * j + 3] are mma's d for the
// columns from 8 * j.
template <class T, bool TRANSPOSED = false, int COUNT, class A, class Total>
KOPT_FN void wgmma(Total (&d)[COUNT], const A& a, Operand b, bool add = true) {
    static_assert(!TRANSPOSED || sizeof(T) == 2, "only 16-bit operands can be transposed; store b with k along its rows");
    wgmma_of<false, TRANSPOSED>(static_cast<T*>(nullptr), d, a, b, add);
}

#endif
}  // namespace kopt

// The namespace `products` follows. kopt leaves it out, of a copy of this file too, unless the kernel names it.
#ifndef KOPT_WITHOUT_PRODUCTS
#endif
#endif
// ======== The copy of kopt.cuh ends. ========
#include <cuda_bf16.h>
#ifndef LANES
#define LANES 96
#endif
#ifndef ROWS
#define ROWS 2
#endif
#ifndef LOAD_HINT
#define LOAD_HINT 0
#endif
#ifndef STORE_HINT
#define STORE_HINT 0
#endif
#ifndef EARLY
#define EARLY 1
#endif

using bf16 = __nv_bfloat16;
constexpr int COLS = 1536, PIECES = COLS / 8, VECTORS = PIECES / LANES, WARPS = LANES / 32;

__device__ __forceinline__ uint4 load_stream(const uint4* p) {
    uint4 v;
    if constexpr (LOAD_HINT == 0) {
        v = __ldg(p);
    } else if constexpr (LOAD_HINT == 1) {
        v = __ldcs(p);
    } else if constexpr (LOAD_HINT == 2) {
        asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p));
    } else if constexpr (LOAD_HINT == 3) {
        unsigned long long policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
        asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(p), "l"(policy));
    } else {
        v = __ldcg(p);
    }
    return v;
}

__device__ __forceinline__ void store_stream(uint4* p, const float (&f)[8]) {
    unsigned w[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(w[j]) : "f"(f[2 * j + 1]), "f"(f[2 * j]));
    const uint4 v = make_uint4(w[0], w[1], w[2], w[3]);
    if constexpr (STORE_HINT == 0) *p = v;
    else __stcs(p, v);
}

__device__ __forceinline__ float element(const uint4& v, int j) {
    const unsigned w = j < 2 ? v.x : j < 4 ? v.y : j < 6 ? v.z : v.w;
    return __uint_as_float(j & 1 ? w & 0xffff0000u : w << 16);
}

__device__ __forceinline__ float across_row(float v, float* slots) {
#pragma unroll
    for (int d = 16; d > 0; d >>= 1) v += __shfl_xor_sync(0xffffffffu, v, d);
    if constexpr (WARPS > 1) {
        if (threadIdx.x % 32 == 0) slots[threadIdx.x / 32] = v;
        __syncthreads();
        const float* mine = slots + threadIdx.x / LANES * WARPS;
        v = mine[0];
#pragma unroll
        for (int i = 1; i < WARPS; ++i) v += mine[i];
    }
    return v;
}

__global__ void __launch_bounds__(ROWS * LANES)
add_layernorm(const bf16* __restrict__ x, const bf16* __restrict__ residual, const bf16* __restrict__ weight,
              const bf16* __restrict__ bias, bf16* __restrict__ out0, bf16* __restrict__ out1) {
    __shared__ float slots[2][ROWS * WARPS];
    const unsigned lane = threadIdx.x % LANES;
    const unsigned first = (blockIdx.x * ROWS + threadIdx.x / LANES) * PIECES + lane;

    uint4 a[VECTORS], r[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        a[i] = load_stream(reinterpret_cast<const uint4*>(x) + first + i * LANES);
        r[i] = load_stream(reinterpret_cast<const uint4*>(residual) + first + i * LANES);
    }

    float t[VECTORS][8], sum = 0.0f;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) t[i][j] = element(a[i], j) + element(r[i], j);
        sum += ((t[i][0] + t[i][1]) + (t[i][2] + t[i][3])) + ((t[i][4] + t[i][5]) + (t[i][6] + t[i][7]));
    }
    if constexpr (EARLY != 0) {
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) store_stream(reinterpret_cast<uint4*>(out0) + first + i * LANES, t[i]);
    }

    // A correctly rounded quotient keeps constant rows exact.
    const float mean = __fdiv_rn(across_row(sum, slots[0]), float(COLS));
    float squares[2] = {0.0f, 0.0f};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            const float d = t[i][j] - mean;
            squares[j & 1] = fmaf(d, d, squares[j & 1]);
        }
    }
    const float scale = rsqrtf(across_row(squares[0] + squares[1], slots[1]) * (1.0f / COLS) + 1e-5f);

#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const uint4 w = __ldg(reinterpret_cast<const uint4*>(weight) + lane + i * LANES);
        const uint4 b = __ldg(reinterpret_cast<const uint4*>(bias) + lane + i * LANES);
        if constexpr (EARLY == 0) store_stream(reinterpret_cast<uint4*>(out0) + first + i * LANES, t[i]);
        float y[8];
#pragma unroll
        for (int j = 0; j < 8; ++j) y[j] = fmaf((t[i][j] - mean) * scale, element(w, j), element(b, j));
        store_stream(reinterpret_cast<uint4*>(out1) + first + i * LANES, y);
    }
}
