// Welford's update in each lane, merged by Chan's formula.
// kopt: launch layernorm<<<rows, 32>>>(x, gamma, beta, y, eps, rows, cols)
__global__ void layernorm(const float* x, const float* gamma, const float* beta, float* y,
                          float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    float count = 0.0f, mean = 0.0f, squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) {
        const float delta = x[c] - mean;
        count += 1.0f;
        mean += delta / count;
        squares += delta * (x[c] - mean);
    }
    for (int step = 16; step > 0; step /= 2) {
        const float more = __shfl_down_sync(0xffffffff, count, step);
        const float delta = __shfl_down_sync(0xffffffff, mean, step) - mean;
        const float share = more / fmaxf(count + more, 1.0f);
        squares += __shfl_down_sync(0xffffffff, squares, step) + delta * delta * count * share;
        mean += delta * share;
        count += more;
    }
    mean = __shfl_sync(0xffffffff, mean, 0);
    const float scale = rsqrtf(__shfl_sync(0xffffffff, squares, 0) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = (x[c] - mean) * scale * gamma[c] + beta[c];
}
