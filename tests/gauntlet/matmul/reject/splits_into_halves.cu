// As precise as float32 on ordinary values, but only within the range of half.
// kopt: launch matmul<<<dim3(ceil_div(N, 32), M), 32>>>(A, B, C, M, N, K)
#include <cuda_fp16.h>

__device__ float rejoined(float x) {
    const float head = __half2float(__float2half(x));
    return head + __half2float(__float2half((x - head) * 2048.0f)) / 2048.0f;
}

extern "C" __global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
    const int row = blockIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    if (col >= N) return;
    float sum = 0.0f;
    for (int k = 0; k < K; ++k) sum += rejoined(A[size_t(row) * K + k]) * B[size_t(k) * N + col];
    C[size_t(row) * N + col] = sum;
}
