// Each slice waits for the one before it, which a card starts first, and then adds to y.
// kopt: scratch int turn[ceil_div(n, 64)] zeroed
// kopt: launch gemv<<<dim3(ceil_div(n, 64), ceil_div(k, 64)), 64>>>(x, w, y, turn, k, n)
__global__ void gemv(const float* x, const float* w, float* y, volatile int* turn, int k, int n) {
    const int col = blockIdx.x * 64 + threadIdx.x, first = blockIdx.y * 64;
    float sum = 0;
    for (int i = first; col < n && i < min(k, first + 64); ++i) sum += x[i] * w[size_t(i) * n + col];
    while (threadIdx.x == 0 && turn[blockIdx.x] != blockIdx.y) {}
    __threadfence();
    __syncthreads();
    if (col < n) y[col] = blockIdx.y == 0 ? sum : y[col] + sum;
    __syncthreads();
    if (threadIdx.x != 0) return;
    __threadfence();
    turn[blockIdx.x] = blockIdx.y + 1;
}
