// NVRTC has the functions built in. It lacks the macros, and the names in `std`.
#pragma once

#define INFINITY ((float)__INFINITY__)
#define NAN ((float)__NAN__)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)__INFINITY__)

#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LOG10E 0.434294481903251827651
#define M_LN2 0.693147180559945309417
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.785398163397448309616
#define M_1_PI 0.318309886183790671538
#define M_2_PI 0.636619772367581343076
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.707106781186547524401

// C++ takes an integer argument as a double, where NVRTC's two overloads are ambiguous.
template <class _Tp, class = decltype(_Tp() % 1)> using __kopt_if_integer = double;
#define __KOPT_UNARY(f)                                                                       \
    template <class _Tp> __device__ __kopt_if_integer<_Tp> f(_Tp __x) { return f(double(__x)); } \
    namespace std { using ::f; }
__KOPT_UNARY(ceil) __KOPT_UNARY(cos) __KOPT_UNARY(exp) __KOPT_UNARY(exp2) __KOPT_UNARY(fabs)
__KOPT_UNARY(floor) __KOPT_UNARY(log) __KOPT_UNARY(log10) __KOPT_UNARY(log2) __KOPT_UNARY(sin)
__KOPT_UNARY(sqrt) __KOPT_UNARY(tanh)
#undef __KOPT_UNARY

namespace std {
using ::abs, ::acos, ::acosh, ::asin, ::asinh, ::atan, ::atan2, ::atanh, ::cbrt, ::copysign, ::cosh;
using ::erf, ::erfc, ::expm1, ::fdim, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot, ::ilogb;
using ::isfinite, ::isinf, ::isnan, ::ldexp, ::lgamma, ::llrint, ::llround, ::log1p, ::logb, ::lrint;
using ::lround, ::modf, ::nan, ::nearbyint, ::nextafter, ::pow, ::remainder, ::remquo, ::rint, ::round;
using ::scalbn, ::signbit, ::sinh, ::tan, ::tgamma, ::trunc;
using ::ceilf, ::copysignf, ::cosf, ::erff, ::exp2f, ::expf, ::expm1f, ::fabsf, ::floorf, ::fmaf, ::fmaxf;
using ::fminf, ::fmodf, ::log1pf, ::log2f, ::logf, ::nanf, ::powf, ::rintf, ::roundf, ::sinf, ::sqrtf;
using ::tanhf, ::truncf;
}
