// `half` and `__nv_bfloat16`, their pairs, operators and intrinsics.
//
// Arithmetic is done in `double` and rounded once, as the hardware rounds.
#pragma once

namespace kopt_detail {

inline unsigned short to_half(double x, kopt_rounding r) { return kopt_narrow(x, 5, 10, 0x7bff, 0x7c00, r); }
inline unsigned short to_bfloat16(double x, kopt_rounding r) { return kopt_narrow(x, 8, 7, 0x7f7f, 0x7f80, r); }
inline float from_bfloat16(unsigned x) { return __uint_as_float(x << 16); }
inline float from_half(unsigned x) {
    const unsigned sign = (x & 0x8000) << 16, magnitude = (x & 0x7fff) << 13;
    if ((x & 0x7c00) == 0x7c00) return __uint_as_float(sign | magnitude | 0x7f800000);
    // Scaling corrects the exponent's bias, for subnormals too.
    return __uint_as_float(sign | magnitude) * 0x1p112f;
}

}  // namespace kopt_detail

#define KOPT_ARITHMETIC(H, H2, name, op)                                              \
    inline H __h##name(H a, H b) { return double(a) op double(b); }                   \
    inline H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
    inline H operator op(const H& a, const H& b) { return __h##name(a, b); }          \
    inline H2 operator op(const H2& a, const H2& b) { return __h##name##2(a, b); }    \
    inline H& operator op##=(H& a, const H& b) { return a = a op b; }                 \
    inline H2& operator op##=(H2& a, const H2& b) { return a = a op b; }
#define KOPT_VARIANTS(H, H2, name)                                                    \
    inline H __h##name##_rn(H a, H b) { return __h##name(a, b); }                     \
    inline H2 __h##name##2_rn(H2 a, H2 b) { return __h##name##2(a, b); }              \
    inline H __h##name##_sat(H a, H b) { return __saturatef(__h##name(a, b)); }       \
    inline H2 __h##name##2_sat(H2 a, H2 b) { return {__h##name##_sat(a.x, b.x), __h##name##_sat(a.y, b.y)}; }
#define KOPT_COMPARISON(H, H2, name, op)                                              \
    inline bool operator op(const H& a, const H& b) { return float(a) op float(b); }  \
    inline bool __h##name##u(H a, H b) { return __hisnan(a) || __hisnan(b) || a op b; } \
    inline bool __h##name(H a, H b) { return !__hisnan(a) && !__hisnan(b) && a op b; } \
    inline H2 __h##name##2(H2 a, H2 b) { return {H(__h##name(a.x, b.x)), H(__h##name(a.y, b.y))}; } \
    inline unsigned __h##name##2_mask(H2 a, H2 b) { return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u; } \
    inline bool __hb##name##2(H2 a, H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
    inline bool operator op(const H2& a, const H2& b) { return a.x op b.x && a.y op b.y; }
#define KOPT_EXTREME(H, H2, name)                                                     \
    inline H __h##name(H a, H b) { return f##name##f(a, b); }                         \
    inline H __h##name##_nan(H a, H b) { return __hisnan(a) ? a : __hisnan(b) ? b : __h##name(a, b); } \
    inline H2 __h##name##2(H2 a, H2 b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; } \
    inline H2 __h##name##2_nan(H2 a, H2 b) { return {__h##name##_nan(a.x, b.x), __h##name##_nan(a.y, b.y)}; }
#define KOPT_FUSED(H, H2, suffix, formula)                                            \
    inline H __hfma##suffix(H a, H b, H c) { const double x = double(a) * double(b) + double(c); return formula; } \
    inline H2 __hfma2##suffix(H2 a, H2 b, H2 c) { return {__hfma##suffix(a.x, b.x, c.x), __hfma##suffix(a.y, b.y, c.y)}; }
#define KOPT_FUNCTION(H, H2, name, function)                                          \
    inline H h##name(H a) { return function(float(a)); }                              \
    inline H2 h2##name(H2 a) { return {h##name(a.x), h##name(a.y)}; }
#define KOPT_ROUND_TO(H, n, function, From, rounding) \
    inline H function(From x) { return H##_raw{kopt_detail::to_##n(x, rounding)}; }
#define KOPT_FROM(H, n, prefix, From)                                                 \
    KOPT_ROUND_TO(H, n, prefix##n##_rn, From, kopt_rn) KOPT_ROUND_TO(H, n, prefix##n##_rz, From, kopt_rz) \
    KOPT_ROUND_TO(H, n, prefix##n##_rd, From, kopt_rd) KOPT_ROUND_TO(H, n, prefix##n##_ru, From, kopt_ru)
#define KOPT_INTEGER(H, n, name, T) KOPT_FROM(H, n, __##name##2, T) KOPT_ROUNDED(__##n##2##name, H, T)

// `n` is the type's name within an intrinsic's.
#define KOPT_16_BIT_FLOAT(H, H2, n)                                                   \
    struct H##_raw { unsigned short x; };                                             \
    struct alignas(4) H2##_raw { unsigned short x, y; };                              \
    struct H {                                                                        \
        unsigned short __x;                                                           \
        H() = default;                                                                \
        constexpr H(H##_raw raw) : __x(raw.x) {}                                      \
        template <class T, kopt_detail::if_number<T> = 0> H(T x) : __x(kopt_detail::to_##n(x, kopt_rn)) {} \
        template <class T, kopt_detail::if_16_bit<T> = 0> explicit H(const T& x) : H(float(x)) {} \
        template <class = void> void operator=(const H& other) volatile { __x = other.__x; } \
        operator float() const { return kopt_detail::from_##n(__x); }                 \
        operator float() const volatile { return kopt_detail::from_##n(__x); }        \
        operator H##_raw() const { return {__x}; }                                    \
    };                                                                                \
    struct alignas(4) H2 {                                                            \
        H x, y;                                                                       \
        H2() = default;                                                               \
        constexpr H2(const H& x, const H& y) : x(x), y(y) {}                          \
        constexpr H2(H2##_raw raw) : x(H##_raw{raw.x}), y(H##_raw{raw.y}) {}          \
        operator H2##_raw() const { return {x.__x, y.__x}; }                          \
    };                                                                                \
    inline H __float2##n(float x) { return x; }                                       \
    inline H __double2##n(double x) { return x; }                                     \
    inline float __##n##2float(H a) { return a; }                                     \
    KOPT_FROM(H, n, __float2, float)                                                  \
    KOPT_INTEGER(H, n, int, int) KOPT_INTEGER(H, n, uint, unsigned) KOPT_INTEGER(H, n, ll, long long) \
    KOPT_INTEGER(H, n, short, short) KOPT_INTEGER(H, n, ushort, unsigned short)       \
    KOPT_REINTERPRET(__##n##_as_short, H, short) KOPT_REINTERPRET(__##n##_as_ushort, H, unsigned short) \
    KOPT_REINTERPRET(__short_as_##n, short, H) KOPT_REINTERPRET(__ushort_as_##n, unsigned short, H) \
    inline H2 make_##n##2(H x, H y) { return {x, y}; }                                \
    inline H2 __halves2##n##2(H x, H y) { return {x, y}; }                            \
    inline H2 __##n##2##n##2(H x) { return {x, x}; }                                  \
    inline H2 __float2##n##2_rn(float x) { return {x, x}; }                           \
    inline H2 __floats2##n##2_rn(float x, float y) { return {x, y}; }                 \
    inline H2 __float22##n##2_rn(float2 v) { return {v.x, v.y}; }                     \
    inline float2 __##n##22float2(H2 a) { return {a.x, a.y}; }                        \
    inline float __low2float(H2 a) { return a.x; }                                    \
    inline float __high2float(H2 a) { return a.y; }                                   \
    inline H __low2##n(H2 a) { return a.x; }                                          \
    inline H __high2##n(H2 a) { return a.y; }                                         \
    inline H2 __low2##n##2(H2 a) { return {a.x, a.x}; }                               \
    inline H2 __high2##n##2(H2 a) { return {a.y, a.y}; }                              \
    inline H2 __lows2##n##2(H2 a, H2 b) { return {a.x, b.x}; }                        \
    inline H2 __highs2##n##2(H2 a, H2 b) { return {a.y, b.y}; }                       \
    inline H2 __lowhigh2highlow(H2 a) { return {a.y, a.x}; }                          \
    inline bool __hisnan(H a) { return isnan(float(a)); }                             \
    inline int __hisinf(H a) { return isinf(float(a)) ? (a.__x >> 15 ? -1 : 1) : 0; } \
    inline H2 __hisnan2(H2 a) { return {H(__hisnan(a.x)), H(__hisnan(a.y))}; }        \
    inline H __hneg(H a) { return __ushort_as_##n(a.__x ^ 0x8000); }                  \
    inline H __habs(H a) { return __ushort_as_##n(a.__x & 0x7fff); }                  \
    inline H2 __hneg2(H2 a) { return {__hneg(a.x), __hneg(a.y)}; }                    \
    inline H2 __habs2(H2 a) { return {__habs(a.x), __habs(a.y)}; }                    \
    inline H operator-(const H& a) { return __hneg(a); }                              \
    inline H operator+(const H& a) { return a; }                                      \
    inline H2 operator-(const H2& a) { return __hneg2(a); }                           \
    KOPT_ARITHMETIC(H, H2, add, +) KOPT_ARITHMETIC(H, H2, sub, -)                     \
    KOPT_ARITHMETIC(H, H2, mul, *) KOPT_ARITHMETIC(H, H2, div, /)                     \
    inline H2 __h2div(H2 a, H2 b) { return a / b; }                                   \
    inline H& operator++(H& a) { return a += H(1); }                                  \
    inline H& operator--(H& a) { return a -= H(1); }                                  \
    KOPT_VARIANTS(H, H2, add) KOPT_VARIANTS(H, H2, sub) KOPT_VARIANTS(H, H2, mul)     \
    KOPT_COMPARISON(H, H2, eq, ==) KOPT_COMPARISON(H, H2, ne, !=) KOPT_COMPARISON(H, H2, lt, <) \
    KOPT_COMPARISON(H, H2, le, <=) KOPT_COMPARISON(H, H2, gt, >) KOPT_COMPARISON(H, H2, ge, >=) \
    KOPT_EXTREME(H, H2, max) KOPT_EXTREME(H, H2, min)                                 \
    KOPT_FUSED(H, H2, , x) KOPT_FUSED(H, H2, _relu, x < 0 ? 0 : x) KOPT_FUSED(H, H2, _sat, fmin(fmax(x, 0), 1)) \
    KOPT_FUNCTION(H, H2, sqrt, sqrtf) KOPT_FUNCTION(H, H2, rsqrt, rsqrtf) KOPT_FUNCTION(H, H2, rcp, __frcp_rn) \
    KOPT_FUNCTION(H, H2, exp, expf) KOPT_FUNCTION(H, H2, exp2, exp2f) KOPT_FUNCTION(H, H2, exp10, exp10f) \
    KOPT_FUNCTION(H, H2, log, logf) KOPT_FUNCTION(H, H2, log2, log2f) KOPT_FUNCTION(H, H2, log10, log10f) \
    KOPT_FUNCTION(H, H2, sin, sinf) KOPT_FUNCTION(H, H2, cos, cosf) KOPT_FUNCTION(H, H2, tanh, tanhf) \
    KOPT_FUNCTION(H, H2, floor, floorf) KOPT_FUNCTION(H, H2, ceil, ceilf)             \
    KOPT_FUNCTION(H, H2, trunc, truncf) KOPT_FUNCTION(H, H2, rint, rintf)             \
    KOPT_ATOMIC_SUM(H) KOPT_ATOMIC_SUM(H2)

namespace kopt_detail {
template <class T> using if_16_bit =
    typename enable<code<T>::value == code<__half>::value || code<T>::value == code<__nv_bfloat16>::value, int>::type;
}

KOPT_16_BIT_FLOAT(__half, __half2, half)
KOPT_16_BIT_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16)

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;
