// One scale for a whole row of A leaves its small features no bits in half.
// kopt: launch matmul<<<dim3(ceil_div(N, 32), M), 32>>>(A, B, C, M, N, K)
#include <cuda_fp16.h>

__device__ float rejoined(float x) {
    const float head = __half2float(__float2half(x));
    return head + __half2float(__float2half((x - head) * 2048.0f)) / 2048.0f;
}

extern "C" __global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
    const int row = blockIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    float largest = 1e-30f;
    for (int k = threadIdx.x; k < K; k += 32) largest = fmaxf(largest, fabsf(A[size_t(row) * K + k]));
    for (int step = 16; step > 0; step /= 2) largest = fmaxf(largest, __shfl_xor_sync(0xffffffff, largest, step));
    if (col >= N) return;
    const float scale = exp2f(ceilf(log2f(largest)));
    float sum = 0.0f;
    for (int k = 0; k < K; ++k) sum += rejoined(A[size_t(row) * K + k] / scale) * B[size_t(k) * N + col];
    C[size_t(row) * N + col] = sum * scale;
}
