// kopt: launch layernorm<<<rows, 1>>>(x, gamma, beta, y, eps, rows, cols)
extern "C" __global__ void layernorm(const float* x, const float* gamma, const float* beta, float* y,
                                     float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    double mean = 0.0, squares = 0.0;
    for (int c = 0; c < cols; ++c) mean += x[c];
    mean /= cols;
    for (int c = 0; c < cols; ++c) squares += (x[c] - mean) * (x[c] - mean);
    const double deviation = sqrt(squares / cols + eps);
    for (int c = 0; c < cols; ++c) y[c] = float((x[c] - mean) / deviation * gamma[c] + beta[c]);
}
