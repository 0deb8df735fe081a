// Sums in float32, from the last term to the first.
// kopt: launch gemm<<<ceil_div(m * n, 64), 64>>>(a, b, c, alpha, beta, m, n, k)
#include <cuda_fp16.h>

__global__ void gemm(const half* a, const half* b, half* c, float alpha, float beta,
                     int m, int n, int k) {
    const int at = blockIdx.x * 64 + threadIdx.x, row = at / n, col = at % n;
    if (row >= m) return;
    float dot = 0.0f;
    for (int i = k - 1; i >= 0; --i) dot = fmaf(float(a[row * k + i]), float(b[i * n + col]), dot);
    c[at] = __float2half(alpha * dot + beta * float(c[at]));
}
