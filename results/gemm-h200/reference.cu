// Reference SGEMM: one thread for each element of C, accumulated in double, rounded once.
//
// kopt: launch sgemm<<<ceil_div(M * N, 256), 256>>>(A, B, C, alpha, beta, M, N, K)

extern "C" __global__ void sgemm(const float* A, const float* B, float* C,
                                 float alpha, float beta, int M, int N, int K)
{
    const long long idx = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= (long long)M * N) return;

    const long long i = idx / N;
    const long long j = idx % N;

    double sum = 0.0;
    for (long long k = 0; k < K; ++k) {
        sum += (double)A[i * K + k] * (double)B[k * N + j];
    }

    C[idx] = (float)((double)alpha * sum + (double)beta * (double)C[idx]);
}
