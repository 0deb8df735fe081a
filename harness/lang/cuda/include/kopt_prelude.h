// What NVRTC reads before every kernel: the names that nvcc's implicit includes would provide.
#pragma once

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include <kopt_parameters.h>

// The lowered name of `__kopt_describe<__kopt_codes<decltype(&k)>>` spells out k's parameter codes.
// That expression is read after the kernel's macros, so it uses reserved names only.
template <class _Fn> using __kopt_codes = typename kopt_detail::parameters<_Fn>::codes;
template <class _Codes> __global__ void __kopt_describe() {}

template <class _Tp> struct __kopt_is_const { enum { __value = false }; };
template <class _Tp> struct __kopt_is_const<const _Tp> { enum { __value = true }; };
template <class _Tp> struct __kopt_is_const<_Tp&> { enum { __value = true }; };
