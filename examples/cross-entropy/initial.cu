// One thread per row. Neighbouring threads read a whole row apart.
//
// kopt: launch cross_entropy<<<ceil_div(rows, 64), 64>>>(x, target, loss, rows, cols)
#include <cuda_bf16.h>

extern "C" __global__ void cross_entropy(const __nv_bfloat16* x, const int64_t* target, float* loss, int rows,
                                         int cols) {
    const size_t row = blockIdx.x * 64 + threadIdx.x;
    if (row >= rows) return;
    const auto at = [&](int c) -> float { return __bfloat162float(x[row * cols + c]); };
    float top = at(0), sum = 0;
    for (int c = 1; c < cols; ++c) top = fmaxf(top, at(c));
    for (int c = 0; c < cols; ++c) sum += expf(at(c) - top);
    loss[row] = top - at(target[row]) + logf(sum);
}
