// Rounds the normalized value to bfloat16 before it meets gamma, as Llama does.
// kopt: launch rmsnorm<<<rows, 32>>>(x, gamma, y, eps, rows, cols)
#include <cuda_bf16.h>

__device__ float warp_sum(float v) {
    for (int step = 16; step > 0; step /= 2) v += __shfl_xor_sync(0xffffffff, v, step);
    return v;
}

__global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* gamma, __nv_bfloat16* y,
                        float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    float squares = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 32) squares += float(x[c]) * float(x[c]);
    const float scale = rsqrtf(warp_sum(squares) / cols + eps);
    for (int c = threadIdx.x; c < cols; c += 32) y[c] = __hmul(__float2bfloat16(float(x[c]) * scale), gamma[c]);
}
