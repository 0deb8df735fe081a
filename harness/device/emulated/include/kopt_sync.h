// Barriers, warp operations and atomics.
//
// A call is known by its line, because the compiler may duplicate or merge the code.
#pragma once

#define KOPT_LINE unsigned line = __builtin_LINE()

inline void __syncthreads(KOPT_LINE) { kopt_barrier(false, line); }
inline int __syncthreads_count(int vote, KOPT_LINE) { return unsigned(kopt_barrier(vote, line)); }
inline int __syncthreads_or(int vote, KOPT_LINE) { return __syncthreads_count(vote, line) != 0; }
inline int __syncthreads_and(int vote, KOPT_LINE) { return __syncthreads_count(!vote, line) == 0; }
inline void __threadfence() { kopt_fence(true); }
inline void __threadfence_block() { kopt_fence(false); }
inline void __threadfence_system() { kopt_fence(true); }
inline void __nanosleep(unsigned) { kopt_sleep(); }

namespace kopt_detail {

inline unsigned lane() { return kopt_thread() % 32; }

// CUDA has no shuffle of a type narrower than `int`, so those are promoted.
template <class T, bool = is_integer<T>> struct shuffled { using type = T; };
template <class T> struct shuffled<T, true> { using type = decltype(+T()); };

template <class T> inline auto shuffle(unsigned mask, T value, unsigned source, unsigned line) {
    static_assert(sizeof(T) <= 8, "a shuffle moves at most 8 bytes");
    using Moved = typename shuffled<T>::type;
    return bits<Moved>(kopt_warp(kopt_shuffle, mask, bits<u64>(Moved(value)), source, line));
}

}  // namespace kopt_detail

#define KOPT_SHUFFLE(name, Operand, source)                                                        \
    template <class T> inline auto name(unsigned mask, T value, Operand operand, int width = 32, KOPT_LINE) { \
        const int lane = kopt_detail::lane(), first = lane & -width, by = operand & 31;            \
        return kopt_detail::shuffle(mask, value, source, line);                                    \
    }
KOPT_SHUFFLE(__shfl_sync, int, first + (by & (width - 1)))
KOPT_SHUFFLE(__shfl_up_sync, unsigned, lane - by >= first ? lane - by : lane)
KOPT_SHUFFLE(__shfl_down_sync, unsigned, lane + by < first + width ? lane + by : lane)
KOPT_SHUFFLE(__shfl_xor_sync, int, (lane ^ by) < first + width ? lane ^ by : lane)

inline void __syncwarp(unsigned mask = ~0u, KOPT_LINE) { kopt_warp(kopt_or, mask, 0, 0, line); }
inline unsigned __activemask(KOPT_LINE) { return kopt_activemask(line); }
inline unsigned __ballot_sync(unsigned mask, int vote, KOPT_LINE) {
    return kopt_warp(kopt_or, mask, unsigned(vote != 0) << kopt_detail::lane(), 0, line);
}
inline int __any_sync(unsigned mask, int vote, KOPT_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, KOPT_LINE) { return __ballot_sync(mask, !vote, line) == 0; }
inline int __uni_sync(unsigned mask, int vote, KOPT_LINE) { return kopt_warp(kopt_or, mask, vote ? 1 : 2, 0, line) != 3; }
template <class T> inline unsigned __match_any_sync(unsigned mask, T value, KOPT_LINE) {
    return kopt_warp(kopt_match, mask, kopt_detail::bits<kopt_detail::u64>(value), 0, line);
}
template <class T> inline unsigned __match_all_sync(unsigned mask, T value, int* all, KOPT_LINE) {
    const unsigned peers = __match_any_sync(mask, value, line);
    *all = peers == __ballot_sync(mask, 1, line);
    return *all ? mask : 0;
}

#define KOPT_REDUCE(op, T) \
    inline T __reduce_##op##_sync(unsigned mask, T value, KOPT_LINE) { return T(kopt_warp(kopt_##op, mask, value, 0, line)); }
KOPT_REDUCE(add, int) KOPT_REDUCE(min, int) KOPT_REDUCE(max, int)
KOPT_REDUCE(add, unsigned) KOPT_REDUCE(min, unsigned) KOPT_REDUCE(max, unsigned)
KOPT_REDUCE(and, unsigned) KOPT_REDUCE(or, unsigned) KOPT_REDUCE(xor, unsigned)

// Overloads, not templates: a type that CUDA has no atomic for must fail here too.
#define KOPT_ATOMIC_SCOPE(name, T, update, updated, ...)                                           \
    inline T name(T* address, __VA_ARGS__) {                                                       \
        const T old = kopt_detail::bits<T>(kopt_atomic_load(address, sizeof(T)));                  \
        kopt_atomic_store(address, sizeof(T), kopt_detail::bits<kopt_detail::u64, T>(updated), update); \
        return old;                                                                                \
    }
#define KOPT_ATOMIC_WITH(name, T, update, updated, ...)              \
    KOPT_ATOMIC_SCOPE(name, T, update, updated, __VA_ARGS__)         \
    KOPT_ATOMIC_SCOPE(name##_block, T, update, updated, __VA_ARGS__) \
    KOPT_ATOMIC_SCOPE(name##_system, T, update, updated, __VA_ARGS__)
#define KOPT_ATOMIC(name, T, updated) KOPT_ATOMIC_WITH(name, T, kopt_swap, updated, T value)
#define KOPT_ATOMIC_EXCHANGE(T) KOPT_ATOMIC_WITH(atomicExch, T, kopt_exchange, value, T value)
#define KOPT_ATOMIC_COUNT(name, T, updated) KOPT_ATOMIC_WITH(name, T, kopt_count, updated, T value)
#define KOPT_ATOMIC_SUM(T) KOPT_ATOMIC_WITH(atomicAdd, T, kopt_sum, old + value, T value)
#define KOPT_ATOMIC_ORDER(T)                              \
    KOPT_ATOMIC(atomicMin, T, value < old ? value : old)  \
    KOPT_ATOMIC(atomicMax, T, value > old ? value : old)  \
    KOPT_ATOMIC(atomicAnd, T, old & value)                \
    KOPT_ATOMIC(atomicOr, T, old | value)                 \
    KOPT_ATOMIC(atomicXor, T, old ^ value)
#define KOPT_ATOMIC_SWAP(T) KOPT_ATOMIC_WITH(atomicCAS, T, kopt_swap, old == expected ? value : old, T expected, T value)
#define KOPT_ATOMIC_ADD(T) KOPT_ATOMIC_COUNT(atomicAdd, T, old + value) KOPT_ATOMIC_EXCHANGE(T)

KOPT_ATOMIC_ORDER(int) KOPT_ATOMIC_ORDER(unsigned) KOPT_ATOMIC_ORDER(long long) KOPT_ATOMIC_ORDER(kopt_detail::u64)
KOPT_ATOMIC_SWAP(int) KOPT_ATOMIC_SWAP(unsigned) KOPT_ATOMIC_SWAP(unsigned short) KOPT_ATOMIC_SWAP(kopt_detail::u64)
KOPT_ATOMIC_ADD(int) KOPT_ATOMIC_ADD(unsigned) KOPT_ATOMIC_ADD(kopt_detail::u64)
KOPT_ATOMIC_SUM(float) KOPT_ATOMIC_SUM(double) KOPT_ATOMIC_EXCHANGE(float)
KOPT_ATOMIC_COUNT(atomicSub, int, old - value)
KOPT_ATOMIC_COUNT(atomicSub, unsigned, old - value)
KOPT_ATOMIC_COUNT(atomicInc, unsigned, old >= value ? 0 : old + 1)
KOPT_ATOMIC_COUNT(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
