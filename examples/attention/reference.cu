// One thread per query, in double.
//
// kopt: launch attention<<<ceil_div(batch * heads * seq, 64), 64>>>(q, k, v, o, batch, heads, seq)
#include <cuda_bf16.h>

extern "C" __global__ void attention(const __nv_bfloat16* q, const __nv_bfloat16* k, const __nv_bfloat16* v,
                                     __nv_bfloat16* o, int batch, int heads, int seq) {
    const size_t row = size_t(blockIdx.x) * 64 + threadIdx.x, first = row - row % seq;
    if (row >= size_t(batch) * heads * seq) return;
    double top = -INFINITY, sum = 0, weighted[128] = {};
    for (size_t key = first; key <= row; ++key) {
        double score = 0;
        for (int d = 0; d < 128; ++d) score += double(__bfloat162float(q[row * 128 + d])) * __bfloat162float(k[key * 128 + d]);
        score /= sqrt(128.0);
        // The sums are kept relative to the greatest score so far.
        const double higher = fmax(top, score), shrink = exp(top - higher), weight = exp(score - higher);
        for (int d = 0; d < 128; ++d) weighted[d] = weighted[d] * shrink + weight * __bfloat162float(v[key * 128 + d]);
        sum = sum * shrink + weight;
        top = higher;
    }
    for (int d = 0; d < 128; ++d) o[row * 128 + d] = __float2bfloat16(weighted[d] / sum);
}
