// kopt: tune KOPT_REGISTERS = 0, 32, 64, 128
// kopt: tune KOPT_CARVEOUT = -1, 0, 100
// kopt: pick KOPT_REGISTERS = 64, KOPT_CARVEOUT = 0 if K <= 5792
// kopt: pick KOPT_REGISTERS = 0, KOPT_CARVEOUT = -1
// kopt: let BLOCK_X = 32
// kopt: let BLOCK_Y = 8
// kopt: launch sgemm<<<dim3(ceil_div(N, BLOCK_X), ceil_div(M, BLOCK_Y), 1), dim3(BLOCK_X, BLOCK_Y, 1)>>>(A, B, C, alpha, beta, M, N, K)

extern "C" __global__ void sgemm(const float* A, const float* B, float* C,
                                 float alpha, float beta, int M, int N, int K)
{
    const int col = blockIdx.x * blockDim.x + threadIdx.x;
    const int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= M || col >= N) return;

    const float* a = A + (size_t)row * K;
    const float* b = B + col;

    // Two-level summation limits the growth of rounding error for large K.
    constexpr int CHUNK = 128;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += CHUNK) {
        const int k1 = min(k0 + CHUNK, K);
        float part = 0.0f;
        for (int k = k0; k < k1; ++k) {
            part = fmaf(a[k], b[(size_t)k * N], part);
        }
        sum += part;
    }

    const size_t idx = (size_t)row * N + col;
    C[idx] = alpha * sum + beta * C[idx];
}
