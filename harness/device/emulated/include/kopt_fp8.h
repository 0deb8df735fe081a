// The 8-bit floating-point types and their conversions.
#pragma once

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;
enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

#define KOPT_HOW __nv_saturation_t saturation, __nv_fp8_interpretation_t kind

// One past the largest finite encoding is NaN in E4M3 and infinity in E5M2.
inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, KOPT_HOW) {
    const int mantissa_bits = kind == __NV_E4M3 ? 3 : 2;
    const unsigned largest = kind == __NV_E4M3 ? 0x7e : 0x7b;
    return kopt_narrow(x, 7 - mantissa_bits, mantissa_bits, largest, largest + (saturation == __NV_NOSAT), kopt_rn);
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t kind) {
    if (kind == __NV_E5M2) return {uint16_t(x << 8)};
    if ((x & 0x7f) == 0x7f) return {0x7fff};
    return __half(kopt_detail::from_half((x & 0x80) << 8 | (x & 0x7f) << 7) * 256);
}

inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t kind) {
    return {__nv_cvt_fp8_to_halfraw(x, kind).x, __nv_cvt_fp8_to_halfraw(x >> 8, kind).x};
}

#define KOPT_TO_FP8(name, From, Value, From2, Value2)                                                   \
    inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(From x, KOPT_HOW) {                              \
        return __nv_cvt_double_to_fp8(Value(x), saturation, kind);                                      \
    }                                                                                                   \
    inline __nv_fp8x2_storage_t __nv_cvt_##name##2_to_fp8x2(From2 pair, KOPT_HOW) {                     \
        const Value2 v = pair;                                                                          \
        return __nv_cvt_double_to_fp8(v.x, saturation, kind) | __nv_cvt_double_to_fp8(v.y, saturation, kind) << 8; \
    }
KOPT_TO_FP8(float, float, float, float2, float2)
KOPT_TO_FP8(halfraw, __half_raw, __half, __half2_raw, __half2)
KOPT_TO_FP8(bfloat16raw, __nv_bfloat16_raw, __nv_bfloat16, __nv_bfloat162_raw, __nv_bfloat162)

#define KOPT_FP8(name, kind)                                                                            \
    struct __nv_fp8_##name {                                                                            \
        __nv_fp8_storage_t __x;                                                                         \
        __nv_fp8_##name() = default;                                                                    \
        explicit __nv_fp8_##name(double x) : __x(__nv_cvt_double_to_fp8(x, __NV_SATFINITE, kind)) {}    \
        explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, kind); }                 \
        explicit operator __nv_bfloat16() const { return float(*this); }                                \
        template <class T, kopt_detail::if_number<T> = 0> explicit operator T() const {                 \
            return T(kopt_detail::from_half(__nv_cvt_fp8_to_halfraw(__x, kind).x));                     \
        }                                                                                               \
    };                                                                                                  \
    struct __nv_fp8x2_##name {                                                                          \
        __nv_fp8x2_storage_t __x;                                                                       \
        __nv_fp8x2_##name() = default;                                                                  \
        explicit __nv_fp8x2_##name(float2 v) : __x(__nv_cvt_float2_to_fp8x2(v, __NV_SATFINITE, kind)) {} \
        explicit __nv_fp8x2_##name(__half2 v) : __nv_fp8x2_##name(__half22float2(v)) {}                 \
        explicit __nv_fp8x2_##name(__nv_bfloat162 v) : __nv_fp8x2_##name(__bfloat1622float2(v)) {}      \
        explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, kind); }             \
        explicit operator float2() const { return __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x, kind)); } \
    };                                                                                                  \
    struct __nv_fp8x4_##name {                                                                          \
        __nv_fp8x4_storage_t __x;                                                                       \
        __nv_fp8x4_##name() = default;                                                                  \
        explicit __nv_fp8x4_##name(float4 v)                                                            \
            : __x(__nv_fp8x2_##name(float2{v.x, v.y}).__x | unsigned(__nv_fp8x2_##name(float2{v.z, v.w}).__x) << 16) {} \
        explicit operator float4() const {                                                              \
            const __half2 low = __nv_cvt_fp8x2_to_halfraw2(__x, kind), high = __nv_cvt_fp8x2_to_halfraw2(__x >> 16, kind); \
            return {low.x, low.y, high.x, high.y};                                                      \
        }                                                                                               \
    };
KOPT_FP8(e4m3, __NV_E4M3)
KOPT_FP8(e5m2, __NV_E5M2)
