// One warp for each head, in one pass. A lane holds two dimensions.
//
// kopt: launch decode<<<seqs * heads, 32>>>(q, keys, values, table, length, y, heads, most_pages)
#include <kopt.cuh>

__global__ void decode(const half2* q, const half2* keys, const half2* values, const int* table, const int* length, half2* y,
                       int heads, int most_pages) {
    const int seq = blockIdx.x / heads, head = blockIdx.x % heads, tokens = length[seq];
    const float2 query = __half22float2(q[blockIdx.x * 32 + threadIdx.x]);
    float top = -INFINITY, total = 0, low = 0, high = 0;
    for (int t = 0; t < tokens; ++t) {
        const size_t at = ((size_t(table[seq * most_pages + t / 16]) * heads + head) * 16 + t % 16) * 32 + threadIdx.x;
        const float2 key = __half22float2(keys[at]), value = __half22float2(values[at]);
        const float score = kopt::warp_reduce(query.x * key.x + query.y * key.y) / 8;
        const float raised = fmaxf(top, score), fade = expf(top - raised), weight = expf(score - raised);
        top = raised, total = total * fade + weight;
        low = low * fade + weight * value.x, high = high * fade + weight * value.y;
    }
    y[blockIdx.x * 32 + threadIdx.x] = __floats2half2_rn(low / total, high / total);
}
