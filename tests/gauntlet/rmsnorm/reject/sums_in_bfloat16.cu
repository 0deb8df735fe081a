// Small squares vanish from a long bfloat16 sum.
// kopt: launch rmsnorm<<<rows, 32>>>(x, gamma, y, eps, rows, cols)
#include <cuda_bf16.h>

__global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* gamma, __nv_bfloat16* y,
                        float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    __nv_bfloat16 squares = __float2bfloat16(0.0f);
    for (int c = 0; c < cols; ++c) squares = __hfma(x[c], x[c], squares);
    const float scale = rsqrtf(float(squares) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = __hmul(__float2bfloat16(float(x[c]) * scale), gamma[c]);
}
