#pragma once
#include <cuda/std/type_traits>

// `std::name` prefers what the other stand-ins declare in `std` itself, so nothing becomes ambiguous.
namespace cuda { namespace std {} }
namespace std {
using namespace ::cuda::std;
}
