// Reference SGEMM: C = alpha * A * B + beta * C, one thread per output element.
// blockIdx.y is the row (M <= 16384, within the grid.y limit); x covers the columns.

// kopt: launch sgemm<<<dim3(ceil_div(N, 256), M, 1), 256>>>(A, B, C, alpha, beta, M, N, K)

extern "C" __global__ void sgemm(const float* A, const float* B, float* C,
                                 float alpha, float beta, int M, int N, int K)
{
    const long long i = (long long)blockIdx.y;
    const long long j = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= M || j >= N) return;

    double sum = 0.0;
    for (long long k = 0; k < K; ++k) {
        sum += (double)A[i * K + k] * (double)B[k * N + j];
    }

    const long long idx = i * N + j;
    C[idx] = (float)((double)alpha * sum + (double)beta * (double)C[idx]);
}
