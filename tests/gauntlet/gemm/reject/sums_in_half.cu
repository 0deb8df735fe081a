// Rounds to half after every term.
// kopt: launch gemm<<<ceil_div(m * n, 64), 64>>>(a, b, c, alpha, beta, m, n, k)
#include <cuda_fp16.h>

__global__ void gemm(const half* a, const half* b, half* c, float alpha, float beta,
                     int m, int n, int k) {
    const int at = blockIdx.x * 64 + threadIdx.x, row = at / n, col = at % n;
    if (row >= m) return;
    half dot = __float2half(0.0f);
    for (int i = k - 1; i >= 0; --i) dot = __hfma(a[row * k + i], b[i * n + col], dot);
    c[at] = __float2half(alpha * float(dot) + beta * float(c[at]));
}
