// One thread per output. A warp reads a row of B together, and nothing is reused.
//
// kopt: launch sgemm<<<dim3(ceil_div(N, 32), ceil_div(M, 8)), dim3(32, 8)>>>(A, B, C, M, N, K)
extern "C" __global__ void sgemm(const float* A, const float* B, float* C, int M, int N, int K) {
    const size_t row = blockIdx.y * 8 + threadIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    if (row >= M || col >= N) return;
    float sum = 0.0f;
    for (size_t k = 0; k < K; ++k) sum += A[row * K + k] * B[k * N + col];
    C[row * N + col] = sum;
}
