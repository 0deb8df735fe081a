// One thread per output, in double.
//
// kopt: launch gemm_bf16<<<ceil_div(M * N, 256), 256>>>(A, B, C, M, N, K)
#include <cuda_bf16.h>

extern "C" __global__ void gemm_bf16(const __nv_bfloat16* A, const __nv_bfloat16* B, __nv_bfloat16* C, int M, int N,
                                     int K) {
    const size_t i = size_t(blockIdx.x) * 256 + threadIdx.x, row = i / N, col = i % N;
    if (row >= M) return;
    double sum = 0;
    for (size_t k = 0; k < K; ++k) sum += double(__bfloat162float(A[row * K + k])) * __bfloat162float(B[k * N + col]);
    C[i] = __float2bfloat16(sum);
}
