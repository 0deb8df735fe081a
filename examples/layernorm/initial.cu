// One thread per row. Neighbouring threads read a whole row apart.
//
// kopt: launch layernorm<<<ceil_div(rows, 64), 64>>>(x, weight, bias, y, rows, cols, eps)
#include <cuda_bf16.h>

extern "C" __global__ void layernorm(const __nv_bfloat16* x, const __nv_bfloat16* weight, const __nv_bfloat16* bias,
                                     __nv_bfloat16* y, int rows, int cols, float eps) {
    const size_t row = blockIdx.x * 64 + threadIdx.x;
    if (row >= rows) return;
    const auto at = [&](int c) -> float { return __bfloat162float(x[row * cols + c]); };
    float sum = 0, squares = 0;
    for (int c = 0; c < cols; ++c) sum += at(c);
    const float mean = sum / cols;
    for (int c = 0; c < cols; ++c) squares += (at(c) - mean) * (at(c) - mean);
    const float scale = 1 / sqrtf(squares / cols + eps);
    for (int c = 0; c < cols; ++c)
        y[row * cols + c] = __float2bfloat16((at(c) - mean) * scale * __bfloat162float(weight[c]) + __bfloat162float(bias[c]));
}
