// Wraps <cuda/std/cmath>, which in CUDA 12 turns INFINITY and NAN into doubles that are not constants.
#include <cuda/std/./cmath>

#undef INFINITY
#undef NAN
#define INFINITY ((float)__INFINITY__)
#define NAN ((float)__NAN__)
