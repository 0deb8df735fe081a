// Kernels with one fault each. `faults.rs` holds the message that each must get.
#include <assert.h>

#define KERNEL(name) __global__ void name(const float* x, float* y, int n)
#define ME int(threadIdx.x)
#define AT int(blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(divergent) {
    if (ME < 32) __syncthreads();
    else __syncthreads();
}
KERNEL(deadlock) {
    if (ME % 32 < 16) y[ME] = __shfl_xor_sync(0xffffffff, x[ME], 1);
    __syncthreads();
}
KERNEL(bad_mask) { __syncwarp(0x0000ffff); }
KERNEL(asserts) { assert(AT != 70); }
KERNEL(traps) { if (AT == 3) __trap(); }

KERNEL(honest) { y[AT] = x[AT]; }
KERNEL(reads_past_end) { y[AT] = x[AT + 100]; }
KERNEL(writes_before_start) { y[AT - 1] = 0; }
KERNEL(drops_volatile_read) {
    const float ahead = reinterpret_cast<const volatile float*>(x)[AT + 1];
    (void)ahead;
}
KERNEL(null_write) { *reinterpret_cast<float*>(size_t(n < 0)) = 1; }
KERNEL(misaligned) {
    const float4 v = *reinterpret_cast<const float4*>(x + 2);
    y[AT] = v.x + v.y + v.z + v.w;
}
KERNEL(misaligned_store) { *reinterpret_cast<float2*>(y + 1) = make_float2(x[0], 2); }
KERNEL(copies_too_much) { memcpy(y, x + 1, 4 * n); }
KERNEL(fills_too_much) { memset(y, 0, 4 * n + 1); }
KERNEL(atomic_past_end) { atomicAdd(y + n, 1.0f); }
__device__ __noinline__ float2 twice(float2 v) { return {2 * v.x, 2 * v.y}; }
KERNEL(passes_struct_past_end) { y[0] = twice(reinterpret_cast<const float2*>(x)[n / 2]).x; }
KERNEL(writes_input) { const_cast<float*>(x)[5] = 0; }
__constant__ float table[2] = {1, 2};
KERNEL(writes_constant) { table[ME % 2] = x[0]; }

KERNEL(overruns_shared) {
    __shared__ float tile[63];
    tile[ME] = 1;
}
KERNEL(overruns_dynamic) {
    extern __shared__ float row[];
    row[ME] = 1;
}

KERNEL(race_between_warps) {
    __shared__ float tile[64];
    tile[ME] = x[ME];
    __syncwarp();
    y[AT] = tile[ME % 32];
}
KERNEL(race_within_warp) {
    __shared__ volatile float tile[64];
    tile[ME] = x[ME];
    y[AT] = tile[ME ^ 1];
}
KERNEL(race_after_read) {
    __shared__ float tile[64];
    tile[ME] = x[ME];
    __syncthreads();
    y[AT] = tile[63];
    __syncwarp();
    tile[ME] = -1;
}
KERNEL(race_of_writes) {
    __shared__ char winner;
    winner = ME;
}
KERNEL(race_outside_mask) {
    __shared__ float tile[64];
    tile[ME] = x[ME];
    __syncwarp(ME % 32 < 16 ? 0x0000ffff : 0xffff0000);
    y[AT] = tile[ME ^ 16];
}
KERNEL(race_with_atomic) {
    __shared__ int count;
    if (ME == 0) count = 0;
    atomicAdd(&count, 1);
}
