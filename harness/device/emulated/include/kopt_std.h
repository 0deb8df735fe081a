// The parts of the standard library that kernels use.
#pragma once

namespace std {

using ::size_t, ::ptrdiff_t, ::intptr_t, ::uintptr_t, ::memcpy, ::memset, ::printf;
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t;
using ::abs, ::fabs, ::sqrt, ::cbrt, ::exp, ::exp2, ::expm1, ::log, ::log2, ::log10, ::log1p, ::pow, ::hypot;
using ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh, ::tanh, ::erf, ::erfc;
using ::floor, ::ceil, ::trunc, ::round, ::rint, ::nearbyint, ::lround, ::lrint, ::fmod, ::copysign, ::ldexp, ::frexp;
using ::fma, ::fmax, ::fmin, ::isnan, ::isinf, ::isfinite, ::signbit;
using ::fabsf, ::sqrtf, ::expf, ::logf, ::powf, ::tanhf, ::fmaf, ::fmaxf, ::fminf;
using nullptr_t = decltype(nullptr);

template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) { return std::min(std::max(x, low), high); }

template <class T, T Value> struct integral_constant {
    using value_type = T;
    using type = integral_constant;
    static constexpr T value = Value;
    constexpr operator T() const { return Value; }
    constexpr T operator()() const { return Value; }
};
template <bool Value> using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool Condition, class T = void> struct enable_if : kopt_detail::enable<Condition, T> {};
template <bool Condition, class T = void> using enable_if_t = typename enable_if<Condition, T>::type;
template <bool, class A, class> struct conditional { using type = A; };
template <class A, class B> struct conditional<false, A, B> { using type = B; };
template <bool Condition, class A, class B> using conditional_t = typename conditional<Condition, A, B>::type;
template <class...> using void_t = void;
template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;

#define KOPT_TRANSFORM(name, ...)                                   \
    template <class T> struct name { using type = __VA_ARGS__; };   \
    template <class T> using name##_t = typename name<T>::type;
#define KOPT_STRIP(name, Pattern) template <class T> struct name<Pattern> { using type = T; };
KOPT_TRANSFORM(remove_const, T) KOPT_STRIP(remove_const, const T)
KOPT_TRANSFORM(remove_volatile, T) KOPT_STRIP(remove_volatile, volatile T)
KOPT_TRANSFORM(remove_pointer, T) KOPT_STRIP(remove_pointer, T*) KOPT_STRIP(remove_pointer, T* const)
KOPT_TRANSFORM(remove_reference, T) KOPT_STRIP(remove_reference, T&) KOPT_STRIP(remove_reference, T&&)
KOPT_TRANSFORM(remove_cv, remove_const_t<remove_volatile_t<T>>)
template <class T> T&& declval();
template <class T> T kopt_by_value(T);
KOPT_TRANSFORM(decay, decltype(std::kopt_by_value(declval<T>())))
#define KOPT_BY_SIZE(T, A, B, C, D) conditional_t<sizeof(T) == 1, A, conditional_t<sizeof(T) == 2, B, conditional_t<sizeof(T) == 4, C, D>>>
KOPT_TRANSFORM(make_unsigned, KOPT_BY_SIZE(T, uint8_t, uint16_t, uint32_t, uint64_t))
KOPT_TRANSFORM(make_signed, KOPT_BY_SIZE(T, int8_t, int16_t, int32_t, int64_t))

#define KOPT_TRAIT(name, ...)                                        \
    template <class T> struct name : bool_constant<(__VA_ARGS__)> {}; \
    template <class T> constexpr bool name##_v = name<T>::value;
KOPT_TRAIT(is_integral, kopt_detail::is_integer<T>)
KOPT_TRAIT(is_arithmetic, kopt_detail::is_number<T>)
KOPT_TRAIT(is_floating_point, is_arithmetic_v<T> && !is_integral_v<T>)
KOPT_TRAIT(is_signed, conditional_t<is_arithmetic_v<T>, T, unsigned>(-1) < 0)
KOPT_TRAIT(is_unsigned, is_arithmetic_v<T> && !is_signed_v<T>)
KOPT_TRAIT(is_const, !is_same_v<T, remove_const_t<T>>)
KOPT_TRAIT(is_pointer, !is_same_v<T, remove_pointer_t<T>>)
KOPT_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))

template <class T> constexpr remove_reference_t<T>&& move(T&& x) { return static_cast<remove_reference_t<T>&&>(x); }
template <class T> constexpr T&& forward(remove_reference_t<T>& x) { return static_cast<T&&>(x); }
template <class T> constexpr void swap(T& a, T& b) {
    T held = a;
    a = b;
    b = held;
}

template <class T> struct numeric_limits {
    static_assert(is_integral_v<T>, "numeric_limits knows only the built-in types");
    static constexpr bool is_integer = true, is_signed = is_signed_v<T>, has_infinity = false;
    static constexpr int digits = 8 * sizeof(T) - is_signed;
    static constexpr T max() { return T(~0ull >> (64 - digits)); }
    static constexpr T min() { return is_signed ? -max() - 1 : 0; }
    static constexpr T lowest() { return min(); }
    static constexpr T infinity() { return 0; }
    static constexpr T epsilon() { return 0; }
};
#define KOPT_LIMITS(T, P)                                                                  \
    template <> struct numeric_limits<T> {                                                 \
        static constexpr bool is_integer = false, is_signed = true, has_infinity = true;   \
        static constexpr int digits = __##P##_MANT_DIG__;                                  \
        static constexpr T max() { return __##P##_MAX__; }                                 \
        static constexpr T min() { return __##P##_MIN__; }                                 \
        static constexpr T lowest() { return -max(); }                                     \
        static constexpr T denorm_min() { return __##P##_DENORM_MIN__; }                   \
        static constexpr T epsilon() { return __##P##_EPSILON__; }                         \
        static constexpr T infinity() { return __builtin_inff(); }                         \
        static constexpr T quiet_NaN() { return __builtin_nanf(""); }                      \
    };
KOPT_LIMITS(float, FLT) KOPT_LIMITS(double, DBL)

}  // namespace std

namespace cuda {
namespace std = ::std;
}
