// Each block leaves its part in scratch, and one block adds the parts in a fixed order.
//
// kopt: let BLOCKS = min(ceil_div(n, 1024), 1024)
// kopt: scratch float parts[BLOCKS]
// kopt: launch add<<<BLOCKS, 128>>>(x, parts, n)
// kopt: launch add<<<1, 128>>>(parts, total, BLOCKS)
#include <kopt.cuh>

__global__ void add(const float* x, float* sums, int n) {
    float sum = 0;
    for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += gridDim.x * 128) sum += x[i];
    sum = kopt::block_reduce(sum);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
