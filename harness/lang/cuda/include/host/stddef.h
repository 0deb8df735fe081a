#pragma once

// glibc gives these to every file that nvcc compiles.
typedef unsigned short ushort;
typedef unsigned int uint;
typedef ptrdiff_t ssize_t;

namespace std {
using ::ptrdiff_t, ::size_t;
typedef decltype(nullptr) nullptr_t;
}

#define offsetof(type, member) (::size_t)__INTADDR__(&((type*)0)->member)
