// Holds blocks and warps back, so that a probe sees schedules that a card seldom takes by itself.
//
// It only ever waits, for a bounded time. Blocks keep their indices and their order of launch, so a
// kernel that waits for an earlier block, a cluster or the whole grid still ends.
#pragma once

// The kind of schedule and its seed, which kopt sets before each call.
extern "C" {
__constant__ unsigned __kopt_schedule[2];
}

namespace __kopt_delays {

enum : unsigned { usual, backwards, staggered, random_blocks, random_warps };

// In cycles: about 0.2 ms, which outlasts most blocks, and 2 µs, which outlasts a trip to memory.
constexpr unsigned at_start = 400 << 10, after_barrier = 4 << 10;
// Past these blocks only one in `rarely` waits, or a large grid would wait once for each wave.
constexpr unsigned first_blocks = 1024, rarely = 64;

__device__ __forceinline__ unsigned now() {
    unsigned cycles;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles)::"memory");
    return cycles;
}

__device__ __forceinline__ void wait(unsigned cycles) {
    for (const unsigned start = now(); now() - start < cycles;) {}
    __syncwarp();
}

__device__ __forceinline__ unsigned mix(unsigned x) {
    x = (x ^ x >> 16) * 0x9e3779b1u;
    x = (x ^ x >> 15) * 0x85ebca6bu;
    return x ^ x >> 16;
}

__device__ __forceinline__ void start() {
    const unsigned kind = __kopt_schedule[0];
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    const unsigned warp = ((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) / 32;
    const unsigned blocks = gridDim.x * gridDim.y * gridDim.z;
    const unsigned step = at_start / (blocks - 1 < first_blocks ? blocks : first_blocks);
    const unsigned drawn = mix(mix(__kopt_schedule[1]) + block);

    unsigned cycles = mix(drawn + (kind == random_warps ? warp : 0)) % at_start;
    if (block >= first_blocks) cycles = drawn % rarely == 0 ? cycles : 0;
    else if (kind == backwards) cycles = at_start - step * (block + 1);
    else if (kind == staggered) cycles = step * block;
    wait(kind == usual ? 0 : cycles);
}

__device__ __forceinline__ void syncthreads() {
    __syncthreads();
    if (__kopt_schedule[0] == random_warps) wait((now() * 0x9e3779b1u >> 16) % after_barrier);
}

}  // namespace __kopt_delays
