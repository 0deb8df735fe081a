// Counts on top of whatever shared memory held.
// kopt: launch clear<<<1, 256>>>(counts)
// kopt: launch histogram<<<4, 64>>>(x, counts, n)
__global__ void clear(int* counts) { counts[threadIdx.x] = 0; }

__global__ void histogram(const unsigned char* x, int* counts, int n) {
    __shared__ int own[256];
    for (int i = blockIdx.x * 64 + threadIdx.x; i < n; i += gridDim.x * 64) atomicAdd(&own[x[i]], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += 64) atomicAdd(&counts[bin], own[bin]);
}
