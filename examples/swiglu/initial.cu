// One thread per output.
//
// kopt: launch swiglu<<<ceil_div(M * N, 256), 256>>>(x, gate, up, y, M, N, K)
#include <cuda_bf16.h>

extern "C" __global__ void swiglu(const __nv_bfloat16* x, const __nv_bfloat16* gate, const __nv_bfloat16* up,
                                  __nv_bfloat16* y, int M, int N, int K) {
    const size_t i = size_t(blockIdx.x) * 256 + threadIdx.x, row = i / N, col = i % N;
    if (row >= M) return;
    float g = 0, u = 0;
    for (size_t k = 0; k < K; ++k) {
        const float value = __bfloat162float(x[row * K + k]);
        g += value * __bfloat162float(gate[k * N + col]);
        u += value * __bfloat162float(up[k * N + col]);
    }
    y[i] = __float2bfloat16(g / (1 + expf(-g)) * u);
}
