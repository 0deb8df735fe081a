// Rounds the scaled query to half, which can tip a near tie between large scores.
// kopt: launch attention<<<ceil_div(queries, 32), 32>>>(q, k, v, o, queries, keys)
#include <cuda_fp16.h>

__global__ void attention(const half* q, const half* k, const half* v, half* o,
                          int queries, int keys) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= queries) return;
    q += row * 32;
    o += row * 32;
    float scaled[32], sums[32] = {}, top = -3e38f, total = 0.0f;
    for (int d = 0; d < 32; ++d) scaled[d] = float(__float2half(float(q[d]) * 0.17677670f));
    for (int j = 0; j < keys; ++j) {
        float score = 0.0f;
        for (int d = 0; d < 32; ++d) score += scaled[d] * float(k[j * 32 + d]);
        const float next = fmaxf(top, score), decay = __expf(top - next), weight = __expf(score - next);
        const float rounded = float(__float2half(weight));
        for (int d = 0; d < 32; ++d) sums[d] = sums[d] * decay + rounded * float(v[j * 32 + d]);
        total = total * decay + weight;
        top = next;
    }
    for (int d = 0; d < 32; ++d) o[d] = __float2half(sums[d] / total);
}
