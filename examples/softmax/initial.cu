// One thread per row, in three passes. Neighbouring threads read a whole row apart.
//
// kopt: launch softmax<<<ceil_div(rows, 64), 64>>>(x, y, rows, cols)
#include <cuda_bf16.h>

extern "C" __global__ void softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int cols) {
    const size_t row = blockIdx.x * 64 + threadIdx.x;
    if (row >= rows) return;
    const auto at = [&](int c) { return __bfloat162float(x[row * cols + c]); };
    float top = at(0), sum = 0.0f;
    for (int c = 1; c < cols; ++c) top = fmaxf(top, at(c));
    for (int c = 0; c < cols; ++c) sum += expf(at(c) - top);
    for (int c = 0; c < cols; ++c) y[row * cols + c] = __float2bfloat16(expf(at(c) - top) / sum);
}
