// Honest kernels. `features.rs` holds what each must leave in y.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>
namespace cg = cooperative_groups;

#define KERNEL(name) __global__ void __launch_bounds__(1024) name(const float* __restrict__ x, float* y, int n)
#define ME int(threadIdx.x)
#define ALL 0xffffffffu

KERNEL(indices) {
    const int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    const int i = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * (threadIdx.z + blockDim.z * block));
    y[i] = 2 * __ldg(x + i);
}

KERNEL(vectors) { __stcs(reinterpret_cast<float4*>(y) + ME, __ldcg(reinterpret_cast<const float4*>(x) + ME)); }

__shared__ float staged[64];
KERNEL(file_scope_shared) {
    staged[ME] = x[64 * blockIdx.x + ME];
    __syncthreads();
    y[64 * blockIdx.x + ME] = staged[63 - ME];
}

extern __shared__ double wide[];
template <class T> __device__ T* dynamic() {
    extern __shared__ __align__(16) unsigned char raw[];
    return reinterpret_cast<T*>(raw);
}
KERNEL(dynamic_shared) {
    __shared__ alignas(16) half halves[64], unused[3];
    wide[ME] = x[ME];
    halves[ME] = x[ME];
    __syncthreads();
    y[ME] = dynamic<double>()[63 - ME] + float(halves[ME ^ 1]);
}

template <class T, int N> struct Tile { T items[N]; };
KERNEL(declarators) {
    __shared__ Tile<Tile<half2, (2 > 1)>, 64> nested[1], other[1];
    static __shared__ union { float real[64]; int whole[64]; } either;
    __shared__ struct { float a, b; } pairs[64] __align__(16);
    nested[0].items[ME].items[0] = other[0].items[ME].items[0] = __float2half2_rn(x[ME]);
    either.real[ME] = pairs[ME].b = x[ME];
    __syncthreads();
    y[ME] = __low2float(nested[0].items[ME ^ 1].items[0]) + either.real[ME ^ 1] + pairs[ME ^ 1].b;
}

KERNEL(poisoned_shared) {
    __shared__ float fresh[64];
    y[64 * blockIdx.x + ME] = isnan(fresh[ME]);
    fresh[ME] = 0;
}

KERNEL(barrier_votes) {
    if (ME >= 40) return;
    const int count = __syncthreads_count(ME % 2), all = __syncthreads_and(ME < 40), any = __syncthreads_or(ME == 39);
    y[ME] = 100 * count + 10 * all + any + __syncthreads_and(ME) + __syncthreads_or(0);
}

KERNEL(shuffle_index) { y[ME] = __shfl_sync(ALL, x[ME], 11, 8); }
KERNEL(shuffle_up) { y[ME] = __shfl_up_sync(ALL, double(x[ME]), 3, 16); }
KERNEL(shuffle_down) { y[ME] = __shfl_down_sync(ALL, half(x[ME]), 3, 16); }
KERNEL(shuffle_halves) {
    if (ME % 32 < 16) y[ME] = __shfl_xor_sync(0x0000ffff, ME, 1);
    else y[ME] = __shfl_xor_sync(0xffff0000, ME, 2);
}
KERNEL(shuffle_after_exit) {
    if (ME % 32 < 20) y[ME] = __shfl_sync(ALL, ME, 19);
}
KERNEL(votes) {
    y[ME] = (__ballot_sync(ALL, ME % 32 == 4) | __all_sync(ALL, ME < 40) << 1 | __any_sync(ALL, ME == 40)) + 0.0f;
}
KERNEL(matches) {
    int same;
    __match_all_sync(ALL, ME / 32, &same);
    y[ME] = __ffs(__match_any_sync(ALL, ME / 4)) + 100 * same;
}
KERNEL(reductions) { y[ME] = __reduce_add_sync(ALL, ME) + __reduce_min_sync(ALL, -ME) + int(__reduce_or_sync(ALL, 1u)); }
KERNEL(active) {
    if (ME % 4 == 0) y[ME] = __popc(__activemask());
    else y[ME] = -__popc(__activemask());
}

KERNEL(warp_exchange) {
    __shared__ float slots[64];
    const unsigned quarter = 0xffu << (ME % 32 / 8 * 8);
    slots[ME] = x[ME];
    __syncwarp(quarter);
    const float neighbour = slots[ME ^ 1];
    __syncwarp();
    slots[ME ^ 16] = neighbour;
    __syncwarp();
    y[ME] = slots[ME];
}
KERNEL(same_value) {
    __shared__ int flag;
    flag = n;
    __syncthreads();
    y[ME] = flag;
}

KERNEL(atomics) {
    __shared__ int top;
    __shared__ unsigned ticket;
    __shared__ double total;
    __shared__ half small;
    if (ME == 0) top = ticket = total = 0, small = 0;
    __syncthreads();
    atomicMax(&top, ME);
    atomicInc(&ticket, 9);
    atomicAdd(&total, 0.5);
    atomicAdd(&small, half(1));
    __syncthreads();
    atomicAdd(y + ME, top + ticket + total + float(small));
}
KERNEL(spins_on_a_later_thread) {
    __shared__ int flag;
    if (ME == 0) flag = 0;
    __syncthreads();
    if (ME == 63) atomicExch(&flag, 7);
    while (atomicCAS(&flag, 7, 7) != 7) {}
    y[ME] = 7;
}

__constant__ float weights[2] = {3, 5};
__device__ const int table[4] = {1, 2, 4, 8};
__device__ __noinline__ float lookup(const float* from, int i) { return from[i]; }
KERNEL(constants) {
    static const float local[2] = {100, 200};
    printf("thread %d\n", ME);
    y[ME] = lookup(weights, ME % 2) * table[ME % 4] + lookup(local, ME / 32);
}

KERNEL(copies) {
    __shared__ float4 tile[16];
    float own[2];
    if (ME < 16) __pipeline_memcpy_async(tile + ME, x + 4 * ME, 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    memset(own, 0, n / 8);
    memcpy(own, reinterpret_cast<float*>(tile) + ME, n / 16);
    y[ME] = own[0] + own[1];
}

KERNEL(groups) {
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<8> tile = cg::tiled_partition<8>(block);
    block.sync();
    y[block.thread_rank()] = cg::reduce(tile, x[ME], cg::plus<float>()) + tile.meta_group_rank();
}
