// Emulates float32 as tensor cores do: each operand is two TF32 values, and three of their products are summed.
// kopt: launch matmul<<<dim3(ceil_div(N, 32), M), 32>>>(A, B, C, M, N, K)
__device__ float to_tf32(float x) {
    return isfinite(x) ? __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000) : x;
}

extern "C" __global__ void matmul(const float* A, const float* B, float* C, int M, int N, int K) {
    const int row = blockIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    if (col >= N) return;
    float sum = 0.0f;
    for (int k = 0; k < K; ++k) {
        const float a = A[size_t(row) * K + k], b = B[size_t(k) * N + col];
        const float a_head = to_tf32(a), b_head = to_tf32(b);
        sum += a_head * b_head + (a_head * to_tf32(b - b_head) + to_tf32(a - a_head) * b_head);
    }
    C[size_t(row) * N + col] = sum;
}
