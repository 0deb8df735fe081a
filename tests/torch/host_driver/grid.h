// Runs a one-dimensional grid on the host, one thread after another.
#pragma once

inline struct Index { unsigned x; } blockIdx, threadIdx, blockDim, gridDim;
inline unsigned sharedBytes;

template <class Thread> void each_thread(Thread thread) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) thread();
    }
}
