// The 64-bit types are `long long`, as CUDA's own headers declare them under NVRTC.
#pragma once

#define __KOPT_INTEGERS(bits, type)                                            \
    typedef signed type int##bits##_t, int_least##bits##_t, int_fast##bits##_t; \
    typedef unsigned type uint##bits##_t, uint_least##bits##_t, uint_fast##bits##_t; \
    namespace std {                                                            \
    using ::int##bits##_t, ::int_least##bits##_t, ::int_fast##bits##_t;        \
    using ::uint##bits##_t, ::uint_least##bits##_t, ::uint_fast##bits##_t;     \
    }
__KOPT_INTEGERS(8, char)
__KOPT_INTEGERS(16, short)
__KOPT_INTEGERS(32, int)
__KOPT_INTEGERS(64, long long)
#undef __KOPT_INTEGERS

typedef int64_t intptr_t, intmax_t;
typedef uint64_t uintptr_t, uintmax_t;
namespace std {
using ::intmax_t, ::intptr_t, ::uintmax_t, ::uintptr_t;
}

#define INT8_MIN (-128)
#define INT8_MAX 127
#define UINT8_MAX 255
#define INT16_MIN (-32768)
#define INT16_MAX 32767
#define UINT16_MAX 65535
#define INT32_MIN (-2147483647 - 1)
#define INT32_MAX 2147483647
#define UINT32_MAX 4294967295U
#define INT64_MIN (-9223372036854775807LL - 1)
#define INT64_MAX 9223372036854775807LL
#define UINT64_MAX 18446744073709551615ULL
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX UINT64_MAX

#define INT8_C(x) x
#define UINT8_C(x) x
#define INT16_C(x) x
#define UINT16_C(x) x
#define INT32_C(x) x
#define UINT32_C(x) x##U
#define INT64_C(x) x##LL
#define UINT64_C(x) x##ULL
