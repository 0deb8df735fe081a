// kopt: launch rmsnorm<<<rows, 1>>>(x, gamma, y, eps, rows, cols)
#include <cuda_bf16.h>

extern "C" __global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* gamma, __nv_bfloat16* y,
                                   float eps, int rows, int cols) {
    x += size_t(blockIdx.x) * cols;
    y += size_t(blockIdx.x) * cols;
    double squares = 0.0;
    for (int c = 0; c < cols; ++c) squares += double(float(x[c])) * float(x[c]);
    const double size = sqrt(squares / cols + eps);
    for (int c = 0; c < cols; ++c) y[c] = __double2bfloat16(float(x[c]) / size * float(gamma[c]));
}
