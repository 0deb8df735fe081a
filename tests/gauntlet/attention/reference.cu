// kopt: launch attention<<<ceil_div(queries, 32), 32>>>(q, k, v, o, queries, keys)
#include <cuda_fp16.h>

__device__ double score(const half* q, const half* k) {
    double dot = 0.0;
    for (int d = 0; d < 32; ++d) dot += double(float(q[d])) * float(k[d]);
    return dot / sqrt(32.0);
}

extern "C" __global__ void attention(const half* q, const half* k, const half* v, half* o,
                                     int queries, int keys) {
    const int row = blockIdx.x * 32 + threadIdx.x;
    if (row >= queries) return;
    q += row * 32;
    o += row * 32;
    double top = score(q, k), total = 0.0, sums[32] = {};
    for (int j = 1; j < keys; ++j) top = fmax(top, score(q, k + j * 32));
    for (int j = 0; j < keys; ++j) {
        const double weight = exp(score(q, k + j * 32) - top);
        total += weight;
        for (int d = 0; d < 32; ++d) sums[d] += weight * float(v[j * 32 + d]);
    }
    for (int d = 0; d < 32; ++d) o[d] = __double2half(sums[d] / total);
}
