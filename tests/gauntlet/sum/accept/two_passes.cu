// Strided partial sums, then their sum.
// kopt: scratch float partial[8]
// kopt: launch sum<<<8, 32>>>(x, partial, n)
// kopt: launch sum<<<1, 32>>>(partial, out, 8)
__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
    return v;
}

__global__ void sum(const float* x, float* out, int n) {
    float total = 0.0f;
    for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32) total += x[i];
    total = warp_sum(total);
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}
