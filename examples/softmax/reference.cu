// One thread per row, in double.
//
// kopt: launch softmax<<<ceil_div(rows, 32), 32>>>(x, y, rows, cols)
#include <cuda_bf16.h>

extern "C" __global__ void softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int rows, int cols) {
    const size_t row = blockIdx.x * 32 + threadIdx.x;
    if (row >= rows) return;
    const auto at = [&](int c) { return double(__bfloat162float(x[row * cols + c])); };
    double top = at(0), sum = 0.0;
    for (int c = 1; c < cols; ++c) top = fmax(top, at(c));
    for (int c = 0; c < cols; ++c) sum += exp(at(c) - top);
    for (int c = 0; c < cols; ++c) y[row * cols + c] = __float2bfloat16(float(exp(at(c) - top) / sum));
}
