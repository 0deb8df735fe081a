// What <kopt.cuh> does by inline PTX on a GPU. It is included inside that header's namespace.
#pragma once

inline float exp2_fast(float x) { return exp2f(x); }
inline void prefetch_l2(const void*) {}
inline void forget(unsigned&) {}
inline uint4 load_past_l1(const uint4* p) { return *p; }

template <int BYTES = 16> inline void cp_async(void* to, const void* from, bool inside = true) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16, "cp.async copies 4, 8 or 16 bytes");
    if constexpr (BYTES == 4) *static_cast<unsigned*>(to) = inside ? *static_cast<const unsigned*>(from) : 0;
    if constexpr (BYTES == 8) *static_cast<uint2*>(to) = inside ? *static_cast<const uint2*>(from) : uint2{};
    if constexpr (BYTES == 16) *static_cast<uint4*>(to) = inside ? *static_cast<const uint4*>(from) : uint4{};
}
inline void cp_async_commit() {}
template <int PENDING> inline void cp_async_wait() {}

template <bool TRANSPOSED = false> inline void ldmatrix(unsigned (&r)[4], const void* row) {
    const unsigned lane = kopt_detail::lane();
    // Reading the whole row checks its alignment and bounds, and gives the instruction's cost.
    const uint4 whole = *static_cast<const uint4*>(row);
    using Pair = unsigned long long;
    const Pair halves[2] = {whole.x | Pair(whole.y) << 32, whole.z | Pair(whole.w) << 32};
    const auto element = [&](int from, int at) {
        const Pair low = __shfl_sync(0xffffffff, halves[0], from);
        const Pair high = __shfl_sync(0xffffffff, halves[1], from);
        return unsigned((at < 4 ? low : high) >> at % 4 * 16);
    };
    for (int matrix = 0; matrix < 4; ++matrix) {
        if (!TRANSPOSED) r[matrix] = element(8 * matrix + lane / 4, lane % 4 * 2);
        else {
            r[matrix] = element(8 * matrix + lane % 4 * 2, lane / 4) & 0xffff;
            r[matrix] |= element(8 * matrix + lane % 4 * 2 + 1, lane / 4) << 16;
        }
    }
}

template <class T> inline float unpack(unsigned word, bool high);

template <class T> inline void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    using Pair = unsigned long long;
    const unsigned lane = kopt_detail::lane();
    const auto fetch = [](unsigned low, unsigned high, int from) { return __shfl_sync(0xffffffff, low | Pair(high) << 32, from); };
    // Each lane of a quad holds four of the 16 k.
    for (int part = 0; part < 4; ++part) {
        const int quad = lane / 4 * 4 + part, column = lane % 4 * 8 + part;
        const Pair rows[2] = {fetch(a[0], a[2], quad), fetch(a[1], a[3], quad)};
        const Pair columns[2] = {fetch(b0, b1, column), fetch(b0, b1, column + 4)};
        for (int i = 0; i < 4; ++i)
            for (int k = 0; k < 64; k += 16) d[i] += unpack<T>(rows[i / 2] >> k, false) * unpack<T>(columns[i % 2] >> k, false);
    }
}
