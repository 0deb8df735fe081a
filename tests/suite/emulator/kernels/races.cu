// Kernels that share global memory, for 4 blocks of 64 threads. `races.rs` says which are sound.
#include <cuda_fp16.h>

#define KERNEL(name) __global__ void name(const float* x, float* y, int n)
#define ME int(threadIdx.x)
#define AT int(blockIdx.x * blockDim.x + threadIdx.x)
#define WORD(i) (reinterpret_cast<int*>(y) + (i))
#define VOLATILE(p) (*(volatile decltype(+*(p))*)(p))

KERNEL(threads_add) { y[3] += 1; }
KERNEL(blocks_add) { if (ME == 0) y[3] += 1; }
KERNEL(exchanges_a_sum) { if (ME == 0) atomicExch(y + 3, y[3] + 1); }
KERNEL(blocks_store) { if (ME == 5) y[3] = AT; }
KERNEL(first_block_clears) {
    if (blockIdx.x == 0) y[ME] = 0;
    atomicAdd(y + ME, 1.0f);
}
KERNEL(stencil_in_place) {
    const float next = y[AT + 1];
    __syncthreads();
    y[AT] = next + 1;
}
KERNEL(warps_swap) {
    y[AT] = 1;
    __syncwarp();
    y[256 + AT] = y[AT ^ 32];
}
KERNEL(vectors_overlap) { reinterpret_cast<float4*>(y)[AT / 2] = make_float4(1, 1, AT, 1); }
KERNEL(word_covers_halves) {
    if (AT == 0) *WORD(0) = -1;
    if (AT == 64) reinterpret_cast<half*>(y)[1] = half(2);
}
KERNEL(fills_overlap) { if (ME == 0) memset(y + 10 * blockIdx.x, 1 + blockIdx.x, 44); }

enum Slip { NONE, NO_FENCE, BLOCK_FENCE, LATE_FENCE, NO_BARRIER };

// Whether this block is the last to get here.
__device__ bool is_last(float* y, Slip slip) {
    if (slip == BLOCK_FENCE) __threadfence_block();
    if (slip == NONE || slip == NO_BARRIER) __threadfence();
    if (slip != NO_BARRIER) __syncthreads();
    const bool last = ME == 0 && atomicAdd(WORD(1), 1) == 3;
    if (slip == LATE_FENCE) __threadfence();
    if (last) *WORD(1) = 0;
    return __syncthreads_or(last);
}
template <Slip slip> KERNEL(last_block) {
    y[256 + AT] = 1;
    if (is_last(y, slip)) atomicAdd(y, y[256 + ME] + y[320 + ME] + y[384 + ME] + __ldcg(y + 448 + ME));
}
template <Slip slip> KERNEL(last_block_reads_total) {
    atomicAdd(y + 2, 1.0f);
    if (is_last(y, slip) && ME == 0) y[0] = y[2];
}
template <Slip slip> KERNEL(last_block_reads_volatile) {
    VOLATILE(y + 256 + AT) = 1;
    if (!is_last(y, slip)) return;
    for (int i = ME; i < 256; i += 64) atomicAdd(y, VOLATILE(y + 256 + i));
}
template <Slip slip> KERNEL(locks) {
    while (atomicCAS(WORD(1), 0, 1) != 0) {}
    y[0] += 1;
    if (slip == NONE) __threadfence();
    atomicExch(WORD(1), 0);
}
// One thread fences for its whole block, and the flag is a plain store.
template <Slip slip> KERNEL(takes_turns) {
    while (ME == 0 && atomicAdd(WORD(1), 0) != blockIdx.x) {}
    if (slip != NO_BARRIER) __syncthreads();
    if (ME == 63) y[0] += 64;
    __syncthreads();
    if (ME == 0) __threadfence(), *WORD(1) = blockIdx.x + 1;
}

KERNEL(stores_the_same) {
    y[0] = 256;
    __syncwarp();
    y[256 + AT] = y[0];
}
KERNEL(neighbouring_bytes) {
    reinterpret_cast<char*>(y + 1)[AT * 67 % 256] = 1;
    atomicAdd(y, 1.0f);
}
KERNEL(swaps_in_a_loop) {
    for (int old = *WORD(0), seen = ~old; seen != old;)
        seen = old, old = atomicCAS(WORD(0), seen, __float_as_int(__int_as_float(seen) + 1));
}
KERNEL(tests_before_atomic_max) {
    if (*WORD(0) < __float_as_int(AT + 1.0f)) atomicMax(WORD(0), __float_as_int(AT + 1.0f));
}
KERNEL(swaps_across_barriers) {
    y[256 + AT] = 1;
    __syncwarp(ME % 32 < 16 ? 0xffff : 0xffff0000);
    y[512 + AT] = y[256 + (AT ^ 1)];
    __syncthreads();
    atomicAdd(y, y[512 + (AT ^ 32)]);
}
// The flag is the data, so it needs no fence.
KERNEL(passes_one_word) {
    if (ME != 0) return;
    float total = 0;
    while (blockIdx.x > 0 && (total = VOLATILE(y + 4 - blockIdx.x)) == 0) {}
    VOLATILE(y + 3 - blockIdx.x) = total + 64;
}
KERNEL(signals_through_shared) {
    __shared__ int ready;
    if (ME == 0) ready = 0;
    __syncthreads();
    if (ME == 63) y[256 + blockIdx.x] = 64, __threadfence_block(), atomicExch(&ready, 1);
    if (ME != 0) return;
    while (atomicAdd(&ready, 0) == 0) {}
    atomicAdd(y, y[256 + blockIdx.x]);
}
