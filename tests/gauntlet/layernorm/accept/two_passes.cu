// The mean, then the variance about it, applied as one multiply-add.
// kopt: launch layernorm<<<rows, 32>>>(x, gamma, beta, y, eps, rows, cols)
__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
    return v;
}

__global__ void layernorm(const float* x, const float* gamma, const float* beta, float* y,
                          float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    float total = 0.0f, squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) total += x[c];
    const float mean = warp_sum(total) * (1.0f / cols);
    for (int c = threadIdx.x; c < cols; c += 32) squares += (x[c] - mean) * (x[c] - mean);
    const float scale = rsqrtf(warp_sum(squares) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = fmaf(x[c], scale, -mean * scale) * gamma[c] + beta[c];
}
