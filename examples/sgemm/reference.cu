// One thread per output, summing in double.
//
// kopt: launch sgemm<<<dim3(ceil_div(N, 128), M), 128>>>(A, B, C, M, N, K)
extern "C" __global__ void sgemm(const float* A, const float* B, float* C, int M, int N, int K) {
    const size_t row = blockIdx.y, col = blockIdx.x * 128 + threadIdx.x;
    if (col >= N) return;
    double sum = 0.0;
    for (size_t k = 0; k < K; ++k) sum += double(A[row * K + k]) * B[k * N + col];
    C[row * N + col] = float(sum);
}
