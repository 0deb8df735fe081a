// One thread per pair, in double.
//
// kopt: launch rope<<<ceil_div(batch * heads * seq * dim / 2, 256), 256>>>(x, cosine, sine, y, batch, heads, seq, dim)
#include <cuda_bf16.h>

extern "C" __global__ void rope(const __nv_bfloat16* x, const float* cosine, const float* sine, __nv_bfloat16* y,
                                int batch, int heads, int seq, int dim) {
    const size_t pair = size_t(blockIdx.x) * 256 + threadIdx.x, pairs = dim / 2, row = pair / pairs;
    if (row >= size_t(batch) * heads * seq) return;
    const size_t at = row * dim + pair % pairs, angle = row % seq * pairs + pair % pairs;
    const double a = __bfloat162float(x[at]), b = __bfloat162float(x[at + pairs]);
    y[at] = __float2bfloat16(a * cosine[angle] - b * sine[angle]);
    y[at + pairs] = __float2bfloat16(b * cosine[angle] + a * sine[angle]);
}
