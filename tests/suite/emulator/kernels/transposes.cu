// A slow and a fast transpose, for the memory cost to rank.

__global__ void transpose_naive(const float* x, float* y, int n) {
    const int col = blockIdx.x * 32 + threadIdx.x;
    for (int row = blockIdx.y * 32 + threadIdx.y; row < blockIdx.y * 32 + 32; row += 8) y[col * n + row] = x[row * n + col];
}

template <int PAD> __global__ void transpose_tiled(const float* x, float* y, int n) {
    __shared__ float tile[32][32 + PAD];
    const int c = threadIdx.x, x0 = blockIdx.x * 32, y0 = blockIdx.y * 32;
    for (int r = threadIdx.y; r < 32; r += 8) tile[r][c] = x[(y0 + r) * n + x0 + c];
    __syncthreads();
    for (int r = threadIdx.y; r < 32; r += 8) y[(x0 + r) * n + y0 + c] = tile[c][r];
}
