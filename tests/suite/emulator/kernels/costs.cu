// Slow and fast forms of four operations, for the memory cost to rank.

__global__ void relu_scalar(const float* x, float* y, float a, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fmaxf(a * x[i], 0.0f);
}

__global__ void relu_vector(const float* x, float* y, float a, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n / 4) {
        const float4 v = reinterpret_cast<const float4*>(x)[i];
        reinterpret_cast<float4*>(y)[i] = make_float4(fmaxf(a * v.x, 0.0f), fmaxf(a * v.y, 0.0f),
                                                      fmaxf(a * v.z, 0.0f), fmaxf(a * v.w, 0.0f));
    }
    const int tail = n / 4 * 4 + i;
    if (tail < n) y[tail] = fmaxf(a * x[tail], 0.0f);
}

__global__ void softmax_thread(const float* x, float* y, int rows, int cols) {
    const float* in = x + size_t(blockIdx.x * blockDim.x + threadIdx.x) * cols;
    float* out = y + size_t(blockIdx.x * blockDim.x + threadIdx.x) * cols;
    double top = in[0], sum = 0.0;
    for (int c = 1; c < cols; ++c) top = fmax(top, double(in[c]));
    for (int c = 0; c < cols; ++c) sum += exp(in[c] - top);
    for (int c = 0; c < cols; ++c) out[c] = float(exp(in[c] - top) / sum);
}

template <typename Op>
__device__ float block_reduce(float v, Op op) {
    __shared__ float warps[8];
    for (int step = 16; step > 0; step /= 2) v = op(v, __shfl_xor_sync(0xffffffff, v, step));
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = v;
    __syncthreads();
    v = warps[0];
    for (int w = 1; w < 8; ++w) v = op(v, warps[w]);
    __syncthreads();
    return v;
}

__global__ void softmax_block(const float* x, float* y, int rows, int cols) {
    const float* in = x + size_t(blockIdx.x) * cols;
    float* out = y + size_t(blockIdx.x) * cols;
    float top = -3.0e38f;
    for (int c = threadIdx.x; c < cols; c += 256) top = fmaxf(top, in[c]);
    top = block_reduce(top, [](float p, float q) { return fmaxf(p, q); });
    float sum = 0.0f;
    for (int c = threadIdx.x; c < cols; c += 256) sum += __expf(in[c] - top);
    sum = block_reduce(sum, [](float p, float q) { return p + q; });
    for (int c = threadIdx.x; c < cols; c += 256) out[c] = __expf(in[c] - top) / sum;
}

__global__ void matmul_naive(const float* A, const float* B, float* C, int M, int N, int K) {
    const int row = blockIdx.y, col = blockIdx.x * 128 + threadIdx.x;
    if (col >= N) return;
    double sum = 0.0;
    for (int k = 0; k < K; ++k) sum += double(A[size_t(row) * K + k]) * B[size_t(k) * N + col];
    C[size_t(row) * N + col] = float(sum);
}

__global__ void matmul_tiled(const float* A, const float* B, float* C, int M, int N, int K) {
    __shared__ float a[16][16], b[16][16];
    const int tx = threadIdx.x, ty = threadIdx.y;
    const int row = blockIdx.y * 16 + ty, col = blockIdx.x * 16 + tx;
    float sum = 0.0f;
    for (int k0 = 0; k0 < K; k0 += 16) {
        a[ty][tx] = row < M && k0 + tx < K ? A[size_t(row) * K + k0 + tx] : 0.0f;
        b[ty][tx] = col < N && k0 + ty < K ? B[size_t(k0 + ty) * N + col] : 0.0f;
        __syncthreads();
        for (int k = 0; k < 16; ++k) sum += a[ty][k] * b[k][tx];
        __syncthreads();
    }
    if (row < M && col < N) C[size_t(row) * N + col] = sum;
}

constexpr int BM = 128, BN = 128, BK = 16, TM = 8, TN = 8, THREADS = 256;
__global__ void __launch_bounds__(THREADS)
matmul_registers(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    __shared__ __align__(16) float a_tile[BK][BM + 4];
    __shared__ __align__(16) float b_tile[BK][BN];
    const int t = threadIdx.x, tx = t % (BN / TN), ty = t / (BN / TN);
    const int m0 = blockIdx.y * BM, n0 = blockIdx.x * BN;
    float sum[TM][TN] = {};
    for (int k0 = 0; k0 < K; k0 += BK) {
#pragma unroll
        for (int i = t; i < BM * BK; i += THREADS) {
            const int r = i / BK, c = i % BK;
            a_tile[c][r] = m0 + r < M && k0 + c < K ? A[size_t(m0 + r) * K + k0 + c] : 0.0f;
        }
#pragma unroll
        for (int i = t; i < BK * BN; i += THREADS) {
            const int r = i / BN, c = i % BN;
            b_tile[r][c] = k0 + r < K && n0 + c < N ? B[size_t(k0 + r) * N + n0 + c] : 0.0f;
        }
        __syncthreads();
#pragma unroll
        for (int k = 0; k < BK; ++k) {
            float a[TM], b[TN];
#pragma unroll
            for (int i = 0; i < TM; ++i) a[i] = a_tile[k][ty * TM + i];
#pragma unroll
            for (int j = 0; j < TN; ++j) b[j] = b_tile[k][tx * TN + j];
#pragma unroll
            for (int i = 0; i < TM; ++i)
#pragma unroll
                for (int j = 0; j < TN; ++j) sum[i][j] += a[i] * b[j];
        }
        __syncthreads();
    }
    for (int i = 0; i < TM; ++i)
        for (int j = 0; j < TN; ++j) {
            const int r = m0 + ty * TM + i, c = n0 + tx * TN + j;
            if (r < M && c < N) C[size_t(r) * N + c] = sum[i][j];
        }
}

__global__ void transpose_naive(const float* x, float* y, int n) {
    const int col = blockIdx.x * 32 + threadIdx.x;
    for (int row = blockIdx.y * 32 + threadIdx.y; row < blockIdx.y * 32 + 32; row += 8) y[col * n + row] = x[row * n + col];
}

template <int PAD> __global__ void transpose_tiled(const float* x, float* y, int n) {
    __shared__ float tile[32][32 + PAD];
    const int c = threadIdx.x, x0 = blockIdx.x * 32, y0 = blockIdx.y * 32;
    for (int r = threadIdx.y; r < 32; r += 8) tile[r][c] = x[(y0 + r) * n + x0 + c];
    __syncthreads();
    for (int r = threadIdx.y; r < 32; r += 8) y[(x0 + r) * n + y0 + c] = tile[c][r];
}
