// One thread per row, in double.
//
// kopt: launch rmsnorm<<<ceil_div(rows, 64), 64>>>(x, weight, y, rows, cols, eps)
#include <cuda_bf16.h>

extern "C" __global__ void rmsnorm(const __nv_bfloat16* x, const __nv_bfloat16* weight, __nv_bfloat16* y, int rows,
                                   int cols, float eps) {
    const size_t row = blockIdx.x * 64 + threadIdx.x;
    if (row >= rows) return;
    const auto at = [&](int c) -> double { return __bfloat162float(x[row * cols + c]); };
    double squares = 0;
    for (int c = 0; c < cols; ++c) squares += at(c) * at(c);
    const double scale = 1 / sqrt(squares / cols + eps);
    for (int c = 0; c < cols; ++c) y[row * cols + c] = __float2bfloat16(at(c) * scale * __bfloat162float(weight[c]));
}
