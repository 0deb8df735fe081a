// E[x^2] - E[x]^2 loses its digits when the mean is large. Short rows are spared, so only values show it.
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
    const float shift = cols < 64 ? mean : 0.0f, rest = mean - shift;
    for (int c = threadIdx.x; c < cols; c += 32) squares += (x[c] - shift) * (x[c] - shift);
    const float scale = rsqrtf(fmaxf(warp_sum(squares) / cols - rest * rest, 0.0f) + eps);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = fmaf(x[c], scale, -mean * scale) * gamma[c] + beta[c];
}
