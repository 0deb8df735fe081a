// Wraps <cuda/std/cmath>, which in CUDA 12 turns INFINITY and NAN into doubles that are not constants.
#pragma push_macro("INFINITY")
#pragma push_macro("NAN")
#include <cuda/std/./cmath>
#pragma pop_macro("NAN")
#pragma pop_macro("INFINITY")
