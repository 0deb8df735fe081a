#ifndef NORMKIT_REDUCE_CUH
#define NORMKIT_REDUCE_CUH

#include "common.cuh"

namespace normkit {

// Every thread of the block gets the sum.
template <int kBlock> __device__ float block_sum(float value) {
    __shared__ float parts[kBlock];
    __syncthreads();
    parts[threadIdx.x] = value;
    __syncthreads();
    for (int width = kBlock / 2; width > 0; width /= 2) {
        if (threadIdx.x < width) parts[threadIdx.x] += parts[threadIdx.x + width];
        __syncthreads();
    }
    return parts[0];
}

}  // namespace normkit

#endif
