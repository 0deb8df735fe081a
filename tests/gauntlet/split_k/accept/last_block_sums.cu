// Each slice stores its sums, and the last of a column's slices to finish adds them up.
// kopt: scratch float parts[ceil_div(k, 64) * n]
// kopt: scratch unsigned done[ceil_div(n, 64)] zeroed
// kopt: launch gemv<<<dim3(ceil_div(n, 64), ceil_div(k, 64)), 64>>>(x, w, y, parts, done, k, n)
__global__ void gemv(const float* x, const float* w, float* y, float* parts, unsigned* done, int k, int n) {
    const int col = blockIdx.x * 64 + threadIdx.x, first = blockIdx.y * 64;
    float sum = 0;
    if (col < n) {
        for (int i = first; i < min(k, first + 64); ++i) sum += x[i] * w[size_t(i) * n + col];
        parts[blockIdx.y * n + col] = sum;
    }
    __threadfence();
    __syncthreads();
    const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicAdd(done + blockIdx.x, 1) == gridDim.y - 1);
    if (!is_last || col >= n) return;
    __threadfence();
    sum = 0;
    for (int slice = 0; slice < gridDim.y; ++slice) sum += parts[slice * n + col];
    y[col] = sum;
}
