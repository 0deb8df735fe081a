// One warp clears y, and the others add to it with no barrier between.
// kopt: launch gemv<<<ceil_div(n, 32), dim3(32, 8)>>>(x, w, y, k, n)
__global__ void gemv(const float* x, const float* w, float* y, int k, int n) {
    const int col = blockIdx.x * 32 + threadIdx.x;
    if (col >= n) return;
    if (threadIdx.y == 0) y[col] = 0;
    float sum = 0;
    for (int i = threadIdx.y; i < k; i += 8) sum += x[i] * w[size_t(i) * n + col];
    atomicAdd(y + col, sum);
}
