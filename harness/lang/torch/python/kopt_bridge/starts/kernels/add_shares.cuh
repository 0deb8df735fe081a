template <class T> __global__ void __launch_bounds__(256) add_shares(const float* __restrict__ shares, T* __restrict__ sums, int count, int K) {
    __shared__ float of_warps[8][8];
    const int col = 8 * blockIdx.x + threadIdx.x % 8;
    float sum = 0.0f;
#pragma unroll 8
    for (int share = threadIdx.x / 8; share < count; share += 32) sum += shares[size_t(share) * K + col];
    sum += __shfl_xor_sync(0xffffffff, sum, 8), sum += __shfl_xor_sync(0xffffffff, sum, 16);
    if (threadIdx.x % 32 < 8) of_warps[threadIdx.x / 32][threadIdx.x % 8] = sum;
    __syncthreads();
    if (threadIdx.x >= 8) return;
#pragma unroll
    for (int warp = 1; warp < 8; ++warp) sum += of_warps[warp][threadIdx.x];
    sums[col] = T(sum);
}
