// Register tiles, fed by a three-stage cp.async pipeline.
//
// Layout  A is (M, K), B is (K, N) and C is (M, N), row-major. Any sizes: A is transposed by 4-byte copies.
// Idea    A block makes 128 x TILE_N outputs and a thread 8 x TN, so each value read from shared memory
//         feeds many multiply-adds. The next fragments and tiles are fetched among those.
// Bound   Arithmetic, 2 * M * N * K flops per call.
//
// kopt: tune TN = 16, 12, 8
// kopt: tune WARPS_N = 4, 2
// kopt: tune BK = 16, 8
// kopt: tune ORDER = 1, 0
// kopt: tune COPY_AT = 0, 2
// kopt: let TILE_N = 4 * TN * WARPS_N
// kopt: let SHARED = 3 * BK * (132 + TILE_N) * 4
// kopt: launch sgemm<true><<<dim3(ceil_div(N, TILE_N), ceil_div(M, 128)), 64 * WARPS_N, SHARED>>>(A, B, C, M, N, K) if N % 4 == 0
// kopt: launch sgemm<false><<<dim3(ceil_div(N, TILE_N), ceil_div(M, 128)), 64 * WARPS_N, SHARED>>>(A, B, C, M, N, K) if N % 4 != 0
#include <kopt.cuh>

constexpr int kThreads = 64 * WARPS_N, kBN = 4 * TN * WARPS_N, kPitchA = 132, kStages = 3;
constexpr int kStageBytes = BK * (kPitchA + kBN) * 4;
constexpr int kBlocks = WARPS_N == 4 ? (TN == 8 ? 2 : 1) : (TN == 8 ? 3 : 2);

template <int BYTES> __device__ __forceinline__ void copy_if(char* to, const float* from, bool on) {
    if (on) kopt::cp_async<BYTES>(to, from);
}

template <bool VEC> __global__ void __launch_bounds__(kThreads, VEC ? kBlocks : 1)
sgemm(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K) {
    extern __shared__ float4 smem[];
    char* const bytes = (char*)smem;
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const int m0 = blockIdx.y * 128, n0 = blockIdx.x * kBN;

    // Copying. Rows past M repeat the last row and columns past N are skipped: neither is ever stored.
    constexpr int kStepA = kThreads / 8, kRowsA = 128 / kStepA;
    constexpr int kWide = VEC ? 4 : 1, kStepB = kThreads / BK * kWide, kCopiesB = (kBN + kStepB - 1) / kStepB;
    const int ak = t & 7, am = t >> 3, bk = t / (kThreads / BK), bn = t % (kThreads / BK) * kWide;
    const int toA = (ak * kPitchA + am) * 4, toB = (BK * kPitchA + bk * kBN + bn) * 4;
    const int roomB = min(N - n0, kBN) - bn;
    const int tiles = (K + BK - 1) / BK, first = K - (tiles - 1) * BK;  // the short tile goes first
    const float* pa[kRowsA];
#pragma unroll
    for (int i = 0; i < kRowsA; i++) pa[i] = A + (long long)min(m0 + am + i * kStepA, M - 1) * K + ak;
    const float* pb = B + (long long)bk * N + n0 + bn;

#pragma unroll
    for (int i = 0; i < kRowsA; i++) {
#pragma unroll
        for (int j = 0; j < BK; j += 8) {
            const int to = toA + (j * kPitchA + i * kStepA) * 4;
            copy_if<4>(bytes + to, pa[i] + j, tiles > 0 && ak + j < first);
            if (ak + j >= first) *(float*)(bytes + to) = 0.f;
        }
        pa[i] += first;
    }
#pragma unroll
    for (int j = 0; j < kCopiesB; j++) {
        const int to = toB + j * kStepB * 4;
        copy_if<kWide * 4>(bytes + to, pb + j * kStepB, tiles > 0 && bk < first && j * kStepB < roomB);
        if (bk >= first && j * kStepB < roomB) {
#pragma unroll
            for (int i = 0; i < kWide; i++) ((float*)(bytes + to))[i] = 0.f;
        }
    }
    pb += (long long)first * N;
    kopt::cp_async_commit();

    auto copy_a = [&](int i, int stage, bool on) {
#pragma unroll
        for (int j = 0; j < BK; j += 8) copy_if<4>(bytes + stage + toA + (j * kPitchA + i * kStepA) * 4, pa[i] + j, on);
        pa[i] += BK;
    };
    auto copy_b = [&](int stage, bool on) {
#pragma unroll
        for (int j = 0; j < kCopiesB; j++)
            copy_if<kWide * 4>(bytes + stage + toB + j * kStepB * 4, pb + j * kStepB, on && j * kStepB < roomB);
        pb += (long long)BK * N;
    };
#pragma unroll
    for (int i = 0; i < kRowsA; i++) copy_a(i, kStageBytes, tiles > 1);
    copy_b(kStageBytes, tiles > 1);
    kopt::cp_async_commit();

    // Computing. Lanes are 8 x 4, in 2 x 2 quads so that shared loads broadcast.
    const int row = (warp & 1) * 64 + (((lane >> 2) & 6) | (lane & 1)) * 4;
    const int col = (warp >> 1) * 4 * TN + ((lane >> 1) & 3) * 4;
    // Left to itself, the compiler works these offsets out again for every k.
    unsigned fromA = 4 * row, fromB = 4 * (BK * kPitchA + col);
    kopt::forget(fromA), kopt::forget(fromB);
    float acc[8][TN] = {}, a[2][8], b[2][TN];
    auto fragment = [&](int slot, int stage, int k) {
        const float* sa = (const float*)(bytes + (stage + fromA)) + k * kPitchA;
        const float* sb = (const float*)(bytes + (stage + fromB)) + k * kBN;
#pragma unroll
        for (int i = 0; i < 8; i += 4) {
            const float4 v = *(const float4*)(sa + i * 8);
            a[slot][i] = v.x; a[slot][i + 1] = v.y; a[slot][i + 2] = v.z; a[slot][i + 3] = v.w;
        }
#pragma unroll
        for (int j = 0; j < TN; j += 4) {
            const float4 v = *(const float4*)(sb + j * 4);
            b[slot][j] = v.x; b[slot][j + 1] = v.y; b[slot][j + 2] = v.z; b[slot][j + 3] = v.w;
        }
    };
    kopt::cp_async_wait<1>();
    __syncthreads();
    fragment(0, 0, 0);
    int reading = 0, writing = 2 * kStageBytes;
#pragma unroll 1
    for (int left = tiles; left > 0; left--) {
#pragma unroll
        for (int k = 0; k < BK; k++) {
            if (k == BK - 1) {
                kopt::cp_async_commit();
                kopt::cp_async_wait<1>();
                __syncthreads();
                writing = reading;
                reading = reading == (kStages - 1) * kStageBytes ? 0 : reading + kStageBytes;
            }
            fragment((k + 1) & 1, reading, (k + 1) % BK);
            if (k == COPY_AT) {  // all at once, since each run of copies costs three idle instructions
#pragma unroll
                for (int i = 0; i < kRowsA; i++) copy_a(i, writing, left > 2);
                copy_b(writing, left > 2);
            }
#pragma unroll
            for (int n = 0; n < 8 * TN; n++) {  // serpentine, for operand reuse
                const int i = ORDER ? ((n / 8) & 1 ? 7 - n % 8 : n % 8) : n / TN;
                const int j = ORDER ? n / 8 : ((n / TN) & 1 ? TN - 1 - n % TN : n % TN);
                acc[i][j] = fmaf(a[k & 1][i], b[k & 1][j], acc[i][j]);
            }
        }
    }

#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int m = m0 + row + (i >> 2) * 32 + (i & 3);
        if (m >= M) continue;
        float* to = C + (long long)m * N + n0 + col;
#pragma unroll
        for (int j = 0; j < TN; j += 4) {
            const int room = N - (n0 + col + j * 4);
            if (VEC) {
                if (room > 0) *(float4*)(to + j * 4) = make_float4(acc[i][j], acc[i][j + 1], acc[i][j + 2], acc[i][j + 3]);
            } else {
#pragma unroll
                for (int q = 0; q < 4; q++)
                    if (q < room) to[j * 4 + q] = acc[i][j + q];
            }
        }
    }
}
