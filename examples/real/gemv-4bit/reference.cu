// kopt: launch gemv<<<ceil_div(n, 32), 32>>>(w, scale, x, y, n, k)
__global__ void gemv(const uint8_t* w, const half* scale, const half* x, half* y, int n, int k) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= n) return;
    double sum = 0;
    for (int c = 0; c < k; ++c) {
        const int value = w[(row * k + c) / 2] >> c % 2 * 4 & 15;
        sum += double(value - 8) * float(scale[(row * k + c) / 128]) * float(x[c]);
    }
    y[row] = half(float(sum));
}
