// Splits each value of A into two halves, after scaling it into their range.
// kopt: launch matmul<<<dim3(ceil_div(N, 32), M), 32>>>(A, B, C, M, N, K)
#include <cuda_fp16.h>

__device__ float rejoined(float x) {
    if (!isfinite(x)) return x;
    int exponent;
    const float scaled = frexpf(x, &exponent), head = __half2float(__float2half(scaled));
    return ldexpf(head + __half2float(__float2half((scaled - head) * 2048.0f)) / 2048.0f, exponent);
}

extern "C" __global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
    const int row = blockIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    if (col >= N) return;
    float sum = 0.0f;
    for (int k = 0; k < K; ++k) sum += rejoined(A[size_t(row) * K + k]) * B[size_t(k) * N + col];
    C[size_t(row) * N + col] = sum;
}
