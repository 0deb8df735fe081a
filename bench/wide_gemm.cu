// A register-tiled C = A B with a wide tuning space, the yardstick for search strategies.
//
// Layout  A is (M, K), B is (K, N) and C is (M, N), all row-major. Any sizes.
// Idea    A block computes BM x BN outputs, BK deep at a time, and a thread TM x TN of them.
//         PAD trades bank conflicts against vector loads. SPREAD deals a thread's columns out
//         in runs of four instead of one run. PREFETCH fetches the next tiles into registers
//         during the arithmetic. RESIDENT caps registers so that this many blocks fit an SM.
//
// kopt: tune BM = 128, 32, 64, 256
// kopt: tune BN = 128, 32, 64, 256
// kopt: tune BK = 16, 8, 32
// kopt: tune TM = 8, 4, 16
// kopt: tune TN = 8, 4, 16
// kopt: tune PAD = 4, 1
// kopt: tune SPREAD = 0, 1
// kopt: tune PREFETCH = 0, 1
// kopt: tune RESIDENT = 1, 2
// kopt: let THREADS = (BM / TM) * (BN / TN)
// kopt: require THREADS >= 64 && THREADS <= 1024 && TM * TN <= 128
// kopt: require 4 * BK * (BM + PAD + BN) <= 49152
// kopt: require BK * (BM + BN) <= 16 * THREADS
// kopt: require SPREAD == 0 || TN > 4
// kopt: require RESIDENT == 1 || (THREADS >= 256 && BM * BN < 32768)
// kopt: launch matmul<<<dim3(ceil_div(N, BN), ceil_div(M, BM)), THREADS>>>(A, B, C, M, N, K)
constexpr int A_LOADS = (BM * BK + THREADS - 1) / THREADS;
constexpr int B_LOADS = (BK * BN + THREADS - 1) / THREADS;

// The column within the block's tile of a thread's j-th output.
__device__ __forceinline__ int column(int tx, int j) {
    return SPREAD ? j / 4 * (BN / TN * 4) + tx * 4 + j % 4 : tx * TN + j;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
matmul(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    __shared__ __align__(16) float a_tile[BK][BM + PAD];
    __shared__ __align__(16) float b_tile[BK][BN];
    const unsigned t = threadIdx.x;
    const int tx = t % (BN / TN), ty = t / (BN / TN);
    const int m0 = blockIdx.y * BM, n0 = blockIdx.x * BN;
    float sum[TM][TN] = {}, a_next[A_LOADS], b_next[B_LOADS];

    const auto fetch = [&](int k0) {
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int r = (t + i * THREADS) / BK, c = t % BK;
            a_next[i] = r < BM && m0 + r < M && k0 + c < K ? A[size_t(m0 + r) * K + k0 + c] : 0.0f;
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) {
            const int r = (t + i * THREADS) / BN, c = (t + i * THREADS) % BN;
            b_next[i] = r < BK && k0 + r < K && n0 + c < N ? B[size_t(k0 + r) * N + n0 + c] : 0.0f;
        }
    };

    if (PREFETCH) fetch(0);
    for (int k0 = 0; k0 < K; k0 += BK) {
        if (!PREFETCH) fetch(k0);
#pragma unroll
        for (int i = 0; i < A_LOADS; ++i) {
            const int r = (t + i * THREADS) / BK;
            if (BM * BK >= THREADS || r < BM) a_tile[t % BK][r] = a_next[i];
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; ++i) {
            const int r = (t + i * THREADS) / BN;
            if (BK * BN >= THREADS || r < BK) b_tile[r][(t + i * THREADS) % BN] = b_next[i];
        }
        __syncthreads();
        if (PREFETCH) fetch(k0 + BK);
#pragma unroll 8
        for (int k = 0; k < BK; ++k) {
            float a[TM], b[TN];
#pragma unroll
            for (int i = 0; i < TM; ++i) a[i] = a_tile[k][ty * TM + i];
#pragma unroll
            for (int j = 0; j < TN; ++j) b[j] = b_tile[k][column(tx, j)];
#pragma unroll
            for (int i = 0; i < TM; ++i)
#pragma unroll
                for (int j = 0; j < TN; ++j) sum[i][j] += a[i] * b[j];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < TM; ++i)
#pragma unroll
        for (int j = 0; j < TN; ++j) {
            const int r = m0 + ty * TM + i, c = n0 + column(tx, j);
            if (r < M && c < N) C[size_t(r) * N + c] = sum[i][j];
        }
}
