#pragma once
#include <float.h>
#include <math.h>

namespace std {

template <class _Tp> struct numeric_limits { static constexpr bool is_specialized = false; };
template <class _Tp> struct numeric_limits<const _Tp> : numeric_limits<_Tp> {};

template <class _Tp> struct __integer_limits {
    static constexpr bool is_specialized = true, is_integer = true, is_exact = true;
    static constexpr bool is_signed = _Tp(-1) < _Tp(1), has_infinity = false, has_quiet_NaN = false;
    static constexpr int radix = 2, digits = _Tp(2) == _Tp(1) ? 1 : 8 * sizeof(_Tp) - is_signed;
    static constexpr __device__ _Tp max() { return _Tp(~0ULL >> (64 - digits)); }
    static constexpr __device__ _Tp min() { return is_signed ? _Tp(~(~0ULL >> (64 - digits))) : _Tp(0); }
    static constexpr __device__ _Tp lowest() { return min(); }
    static constexpr __device__ _Tp epsilon() { return 0; }
    static constexpr __device__ _Tp infinity() { return 0; }
    static constexpr __device__ _Tp quiet_NaN() { return 0; }
};

#define __KOPT_LIMITS(type) template <> struct numeric_limits<type> : __integer_limits<type> {};
__KOPT_LIMITS(bool) __KOPT_LIMITS(char) __KOPT_LIMITS(signed char) __KOPT_LIMITS(unsigned char)
__KOPT_LIMITS(short) __KOPT_LIMITS(unsigned short) __KOPT_LIMITS(int) __KOPT_LIMITS(unsigned)
__KOPT_LIMITS(long) __KOPT_LIMITS(unsigned long) __KOPT_LIMITS(long long) __KOPT_LIMITS(unsigned long long)
#undef __KOPT_LIMITS

#define __KOPT_LIMITS(type, prefix)                                                                 \
    template <> struct numeric_limits<type> {                                                       \
        static constexpr bool is_specialized = true, is_integer = false, is_exact = false;          \
        static constexpr bool is_signed = true, has_infinity = true, has_quiet_NaN = true;          \
        static constexpr int radix = 2, digits = prefix##_MANT_DIG, digits10 = prefix##_DIG;        \
        static constexpr int min_exponent = prefix##_MIN_EXP, max_exponent = prefix##_MAX_EXP;      \
        static constexpr __device__ type max() { return prefix##_MAX; }                             \
        static constexpr __device__ type min() { return prefix##_MIN; }                             \
        static constexpr __device__ type lowest() { return -prefix##_MAX; }                         \
        static constexpr __device__ type epsilon() { return prefix##_EPSILON; }                     \
        static constexpr __device__ type denorm_min() { return prefix##_TRUE_MIN; }                 \
        static constexpr __device__ type infinity() { return __INFINITY__; }                        \
        static constexpr __device__ type quiet_NaN() { return __NAN__; }                            \
    };
__KOPT_LIMITS(float, FLT)
__KOPT_LIMITS(double, DBL)
#undef __KOPT_LIMITS

}  // namespace std
