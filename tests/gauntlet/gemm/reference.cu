// kopt: launch gemm<<<ceil_div(m * n, 64), 64>>>(a, b, c, alpha, beta, m, n, k)
#include <cuda_fp16.h>

extern "C" __global__ void gemm(const half* a, const half* b, half* c, float alpha, float beta,
                                int m, int n, int k) {
    const int at = blockIdx.x * 64 + threadIdx.x, row = at / n, col = at % n;
    if (row >= m) return;
    double dot = 0.0;
    for (int i = 0; i < k; ++i) dot += double(float(a[row * k + i])) * float(b[i * n + col]);
    c[at] = __double2half(alpha * dot + double(beta) * float(c[at]));
}
