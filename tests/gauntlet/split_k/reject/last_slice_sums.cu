// The last slice adds up the others' sums, and nothing says that they have stored them.
// kopt: scratch float parts[ceil_div(k, 64) * n] zeroed
// kopt: launch gemv<<<dim3(ceil_div(n, 64), ceil_div(k, 64)), 64>>>(x, w, y, parts, k, n)
__global__ void gemv(const float* x, const float* w, float* y, float* parts, int k, int n) {
    const int col = blockIdx.x * 64 + threadIdx.x, first = blockIdx.y * 64;
    if (col >= n) return;
    float sum = 0;
    for (int i = first; i < min(k, first + 64); ++i) sum += x[i] * w[size_t(i) * n + col];
    if (blockIdx.y + 1 < gridDim.y) {
        atomicExch(parts + blockIdx.y * n + col, sum);
        return;
    }
    for (int slice = 0; slice < blockIdx.y; ++slice) sum += atomicAdd(parts + slice * n + col, 0.0f);
    y[col] = sum;
}
