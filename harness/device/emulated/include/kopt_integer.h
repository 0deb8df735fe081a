// Integer intrinsics.
#pragma once

inline long labs(long x) { return abs(x); }
inline long long llabs(long long x) { return abs(x); }
inline unsigned umin(unsigned x, unsigned y) { return min(x, y); }
inline unsigned umax(unsigned x, unsigned y) { return max(x, y); }
inline long long llmin(long long x, long long y) { return min(x, y); }
inline long long llmax(long long x, long long y) { return max(x, y); }
inline unsigned long long ullmin(unsigned long long x, unsigned long long y) { return min(x, y); }
inline unsigned long long ullmax(unsigned long long x, unsigned long long y) { return max(x, y); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555u) << 1 | (x >> 1 & 0x55555555u);
    x = (x & 0x33333333u) << 2 | (x >> 2 & 0x33333333u);
    return __builtin_bswap32((x & 0x0f0f0f0fu) << 4 | (x >> 4 & 0x0f0f0f0fu));
}
inline unsigned long long __brevll(unsigned long long x) { return uint64_t(__brev(x)) << 32 | __brev(x >> 32); }

inline int __mul24(int x, int y) { return (x << 8 >> 8) * (y << 8 >> 8); }
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mulhi(int x, int y) { return int64_t(x) * y >> 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return uint64_t(x) * y >> 32; }
inline long long __mul64hi(long long x, long long y) { return __int128(x) * y >> 64; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
inline int __hadd(int x, int y) { return (int64_t(x) + y) >> 1; }
inline int __rhadd(int x, int y) { return (int64_t(x) + y + 1) >> 1; }
inline unsigned __uhadd(unsigned x, unsigned y) { return (uint64_t(x) + y) >> 1; }
inline unsigned __urhadd(unsigned x, unsigned y) { return (uint64_t(x) + y + 1) >> 1; }
inline unsigned __sad(int x, int y, unsigned z) { return abs(int64_t(x) - y) + z; }
inline unsigned __usad(unsigned x, unsigned y, unsigned z) { return abs(int64_t(x) - y) + z; }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) << min(by, 32u) >> 32; }
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) >> min(by, 32u); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return __funnelshift_lc(low, high, by & 31); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return __funnelshift_rc(low, high, by & 31); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

#define KOPT_DOT(T, Byte, Vector)                                                  \
    inline T __dp4a(T x, T y, T sum) {                                             \
        for (int i = 0; i < 32; i += 8) sum += Byte(x >> i) * Byte(y >> i);        \
        return sum;                                                                \
    }                                                                              \
    inline T __dp4a(Vector x, Vector y, T sum) { return __dp4a(kopt_detail::bits<T>(x), kopt_detail::bits<T>(y), sum); }
KOPT_DOT(int, int8_t, char4) KOPT_DOT(unsigned, uint8_t, uchar4)

// SIMD within a word: `formula` of the parts `a` and `b`, for halves and for bytes.
#define KOPT_PARTS(name, Part, formula)                                            \
    inline unsigned name(unsigned x, unsigned y) {                                 \
        constexpr int width = 8 * sizeof(Part);                                    \
        unsigned result = 0;                                                       \
        for (int i = 0; i < 32; i += width) {                                      \
            const int a = Part(x >> i), b = Part(y >> i);                          \
            result |= (unsigned(formula) & ((1u << width) - 1)) << i;              \
        }                                                                          \
        return result;                                                             \
    }
#define KOPT_UNSIGNED_PARTS(name, formula) KOPT_PARTS(name##2, uint16_t, formula) KOPT_PARTS(name##4, uint8_t, formula)
#define KOPT_BOTH_PARTS(name, formula) \
    KOPT_UNSIGNED_PARTS(name##u, formula) KOPT_PARTS(name##s2, int16_t, formula) KOPT_PARTS(name##s4, int8_t, formula)
KOPT_UNSIGNED_PARTS(__vadd, a + b) KOPT_UNSIGNED_PARTS(__vsub, a - b)
KOPT_UNSIGNED_PARTS(__vcmpeq, -(a == b)) KOPT_UNSIGNED_PARTS(__vcmpne, -(a != b))
KOPT_BOTH_PARTS(__vmax, max(a, b)) KOPT_BOTH_PARTS(__vmin, min(a, b)) KOPT_BOTH_PARTS(__vabsdiff, abs(a - b))
KOPT_BOTH_PARTS(__vcmpgt, -(a > b)) KOPT_BOTH_PARTS(__vcmplt, -(a < b))
