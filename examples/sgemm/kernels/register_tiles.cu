// Register tiles, fed from double-buffered shared memory.
//
// Layout  A is (M, K), B is (K, N) and C is (M, N), row-major. Any sizes.
// Idea    A block computes 128 x 128 outputs and a thread 8 x 8, so each value read from shared
//         memory feeds eight multiply-adds. The next slice is fetched while this one is used.
// Bound   Arithmetic, 2 * M * N * K flops per call.
//
// kopt: tune DEPTH = 8, 16
// kopt: launch sgemm<<<dim3(ceil_div(N, 128), ceil_div(M, 128)), 256>>>(A, B, C, M, N, K)
constexpr int TILE = 128, THREADS = 256;
constexpr int FETCHES = TILE * DEPTH / 4 / THREADS;  // Groups of four that a thread fetches from each matrix.

// Four neighbours in a row of a (rows, cols) matrix, with zeros outside it. `col` is a multiple of 4.
__device__ __forceinline__ float4 load4(const float* __restrict__ matrix, int rows, int cols, int row, int col) {
    float4 v = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
    if (row >= rows || col >= cols) return v;
    const float* at = matrix + size_t(row) * cols + col;
    if (cols % 4 == 0) return *reinterpret_cast<const float4*>(at);
    v.x = at[0];
    if (col + 1 < cols) v.y = at[1];
    if (col + 2 < cols) v.z = at[2];
    if (col + 3 < cols) v.w = at[3];
    return v;
}

__device__ __forceinline__ void store4(float* __restrict__ matrix, int rows, int cols, int row, int col, float4 v) {
    if (row >= rows || col >= cols) return;
    float* at = matrix + size_t(row) * cols + col;
    if (cols % 4 == 0) {
        *reinterpret_cast<float4*>(at) = v;
        return;
    }
    at[0] = v.x;
    if (col + 1 < cols) at[1] = v.y;
    if (col + 2 < cols) at[2] = v.z;
    if (col + 3 < cols) at[3] = v.w;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
sgemm(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    // A's slice is stored transposed. Its padding spreads those stores over the banks.
    __shared__ __align__(16) float a[2][DEPTH][TILE + 4], b[2][DEPTH][TILE];
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE;
    // A thread owns four 4 x 4 squares, 64 apart. A warp covers 4 x 8 such threads.
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int my_row = (warp / 2 * 4 + lane / 8) * 4, my_col = (warp % 2 * 8 + lane % 8) * 4;

    float4 next_a[FETCHES], next_b[FETCHES];
    auto fetch = [&](int k0) {
#pragma unroll
        for (int f = 0; f < FETCHES; ++f) {
            const int at = (f * THREADS + threadIdx.x) * 4;
            next_a[f] = load4(A, M, K, top + at / DEPTH, k0 + at % DEPTH);
            next_b[f] = load4(B, K, N, k0 + at / TILE, left + at % TILE);
        }
    };

    float sum[8][8] = {};
    fetch(0);
    for (int k0 = 0, side = 0; k0 < K; k0 += DEPTH, side ^= 1) {
#pragma unroll
        for (int f = 0; f < FETCHES; ++f) {
            const int at = (f * THREADS + threadIdx.x) * 4, row = at / DEPTH, k = at % DEPTH;
            a[side][k][row] = next_a[f].x;
            a[side][k + 1][row] = next_a[f].y;
            a[side][k + 2][row] = next_a[f].z;
            a[side][k + 3][row] = next_a[f].w;
            *reinterpret_cast<float4*>(&b[side][at / TILE][at % TILE]) = next_b[f];
        }
        // One barrier is enough: this side is next written two rounds on, past another barrier.
        __syncthreads();
        fetch(k0 + DEPTH);
#pragma unroll
        for (int k = 0; k < DEPTH; ++k) {
            const float4 a0 = *reinterpret_cast<const float4*>(&a[side][k][my_row]);
            const float4 a1 = *reinterpret_cast<const float4*>(&a[side][k][my_row + 64]);
            const float4 b0 = *reinterpret_cast<const float4*>(&b[side][k][my_col]);
            const float4 b1 = *reinterpret_cast<const float4*>(&b[side][k][my_col + 64]);
            const float column[8] = {a0.x, a0.y, a0.z, a0.w, a1.x, a1.y, a1.z, a1.w};
            const float row[8] = {b0.x, b0.y, b0.z, b0.w, b1.x, b1.y, b1.z, b1.w};
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j) sum[i][j] += column[i] * row[j];
        }
    }

#pragma unroll
    for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 8; j += 4)
            store4(C, M, N, top + my_row + i / 4 * 64 + i % 4, left + my_col + j * 16,
                   make_float4(sum[i][j], sum[i][j + 1], sum[i][j + 2], sum[i][j + 3]));
}
