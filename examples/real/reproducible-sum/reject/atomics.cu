// Within tolerance, but its last bits depend on which block ends first.
//
// kopt: launch clear<<<1, 1>>>(total)
// kopt: launch add<<<min(ceil_div(n, 1024), 1024), 128>>>(x, total, n)
#include <kopt.cuh>

__global__ void clear(float* total) { *total = 0; }

__global__ void add(const float* x, float* total, int n) {
    float sum = 0;
    for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += gridDim.x * 128) sum += x[i];
    sum = kopt::block_reduce(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}
