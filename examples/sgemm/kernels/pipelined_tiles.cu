// Register tiles, fed by a three-stage cp.async pipeline.
//
// Layout  A is (M, K), B is (K, N) and C is (M, N), row-major. Any sizes: A is transposed by 4-byte copies.
// Idea    A block makes 128 x TILE_N outputs and a thread 8 x TN, so each value read from shared memory
//         feeds many multiply-adds. The next fragments and tiles are fetched among those. Where the last
//         wave would leave SMs idle, its tiles each hand the last CUT steps of K to a block of their own.
//         An idle SM runs EACH such blocks, and starting one costs about as much as 20 steps.
// Bound   Arithmetic, 2 * M * N * K flops per call.
//
// kopt: tune TN = 16, 12, 8
// kopt: tune WARPS_N = 4, 2
// kopt: tune BK = 8, 16
// kopt: tune ORDER = 1, 0
// kopt: tune COPY_AT = 2, 0
// kopt: let TILE_N = 4 * TN * WARPS_N
// kopt: let SHARED = 3 * BK * (132 + TILE_N) * 4
// kopt: let BLOCKS = WARPS_N == 4 ? (TN == 8 ? 2 : 1) : (TN == 8 ? 3 : 2)
// kopt: let TILES = ceil_div(M, 128) * ceil_div(N, TILE_N)
// kopt: let LAST = TILES % (BLOCKS * SM_COUNT)
// kopt: let EACH = ceil_div(LAST, BLOCKS * SM_COUNT - LAST)
// kopt: let CUT = (K - 20 * EACH) / (EACH + 1) / 16 * 16
// kopt: let SPLIT = CUT >= 48 ? LAST : 0
// kopt: scratch int turns[SPLIT] zeroed
// kopt: launch sgemm<true><<<TILES + SPLIT, 64 * WARPS_N, SHARED>>>(A, B, C, M, N, K, TILES, CUT, turns) if N % 4 == 0
// kopt: launch sgemm<false><<<TILES + SPLIT, 64 * WARPS_N, SHARED>>>(A, B, C, M, N, K, TILES, CUT, turns) if N % 4 != 0
#include <kopt.cuh>

constexpr int kThreads = 64 * WARPS_N, kBN = 4 * TN * WARPS_N, kPitchA = 132, kStages = 3;
constexpr int kStageBytes = BK * (kPitchA + kBN) * 4;

template <int BYTES> __device__ __forceinline__ void copy_if(char* to, const float* from, bool on) {
    if (on) kopt::cp_async<BYTES>(to, from);
}

template <bool VEC> __global__ void __launch_bounds__(kThreads, VEC ? BLOCKS : 1)
sgemm(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int M, int N, int K,
      int all, int cut, int* turns) {
    extern __shared__ float4 smem[];
    char* const bytes = (char*)smem;
    const int t = threadIdx.x, lane = t & 31, warp = t >> 5;
    const int split = gridDim.x - all, helper = blockIdx.x >= all, tile = blockIdx.x - helper * split;
    const int across = (N + kBN - 1) / kBN, m0 = tile / across * 128, n0 = tile % across * kBN;
    const int turn = tile - (all - split), k0 = helper ? K - cut : 0, depth = helper ? cut : turn < 0 ? K : K - cut;

    // Copying. Rows past M repeat the last row and columns past N are skipped: neither is ever stored.
    constexpr int kStepA = kThreads / 8, kRowsA = 128 / kStepA;
    constexpr int kWide = VEC ? 4 : 1, kStepB = kThreads / BK * kWide, kCopiesB = (kBN + kStepB - 1) / kStepB;
    const int ak = t & 7, am = t >> 3, bk = t / (kThreads / BK), bn = t % (kThreads / BK) * kWide;
    const int toA = (ak * kPitchA + am) * 4, toB = (BK * kPitchA + bk * kBN + bn) * 4;
    const int roomB = min(N - n0, kBN) - bn;
    const int tiles = (depth + BK - 1) / BK, first = depth - (tiles - 1) * BK;  // the short tile goes first
    const float* pa[kRowsA];
#pragma unroll
    for (int i = 0; i < kRowsA; i++) pa[i] = A + (long long)min(m0 + am + i * kStepA, M - 1) * K + k0 + ak;
    const float* pb = B + (long long)(k0 + bk) * N + n0 + bn;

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

    // Of two blocks that share a tile, the first to finish stores, and the second waits for that and adds.
    // Each counts 1 as it arrives, and the first 2 more when it has stored.
    const bool adds = turn >= 0 && __syncthreads_or(t == 0 && atomicAdd(turns + turn, 1) > 0);
    if (adds) {
        while (t == 0 && atomicAdd(turns + turn, 0) < 4) {}
        __threadfence();
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int m = m0 + row + (i >> 2) * 32 + (i & 3);
        if (m >= M) continue;
        float* to = C + (long long)m * N + n0 + col;
        const int room = N - (n0 + col);
        if (VEC) {
            float4 had[TN / 4] = {};
#pragma unroll
            for (int j = 0; j < TN; j += 4)
                if (adds && j * 4 < room) had[j / 4] = __ldcg((const float4*)(to + j * 4));
#pragma unroll
            for (int j = 0; j < TN; j += 4) {
                const float4 v = had[j / 4];
                if (j * 4 < room)
                    *(float4*)(to + j * 4) = make_float4(v.x + acc[i][j], v.y + acc[i][j + 1], v.z + acc[i][j + 2], v.w + acc[i][j + 3]);
            }
        } else {
#pragma unroll
            for (int j = 0; j < TN; j++) {
                const int at = j / 4 * 16 + j % 4;
                if (at < room) to[at] = acc[i][j] + (adds ? __ldcg(to + at) : 0.f);
            }
        }
    }
    if (turn >= 0 && !adds) {
        __threadfence();
        __syncthreads();
        if (t == 0) atomicAdd(turns + turn, 2);
    }
}
