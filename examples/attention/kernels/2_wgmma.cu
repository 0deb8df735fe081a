// Flash attention by wgmma from TMA rings, in blocks that stay. For Hopper.
//
// Layout  q, k, v and o are (batch * heads, seq, 128). Any seq.
// Idea    One warpgroup loads, and two take 64 queries each. A tile's softmax runs while the tile before is
//         multiplied by its values, and with TURNS also while the other warpgroup multiplies. A long row
//         of tiles is paired with a short one, so that all pieces of work are equal.
// Bound   Tensor cores, 2 * batch * heads * seq^2 * 128 flops per call.
//
// kopt: require ARCH == 90
// kopt: tune TURNS = 1, 0
// kopt: tensormap queries = q dims(128, seq, batch * heads) strides(256, 256 * seq) box(64, 128, 1) swizzle(128)
// kopt: tensormap keys = k dims(128, seq, batch * heads) strides(256, 256 * seq) box(64, 128, 1) swizzle(128)
// kopt: tensormap values = v dims(128, seq, batch * heads) strides(256, 256 * seq) box(64, 128, 1) swizzle(128)
// kopt: tensormap outputs = o dims(128, seq, batch * heads) strides(256, 256 * seq) box(64, 64, 1) swizzle(128)
// kopt: launch attention<<<min(batch * heads * ceil_div(seq, 256), SM_COUNT), 384, 6 * 32768>>>(queries, keys, values, outputs, batch * heads, seq)
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
// A tile is 128 rows, in two panels of 64 columns. These are the places of the tiles.
constexpr int TILE = 32768, PANEL = 16384, KEYS = TILE, VALUES = 3 * TILE, OUTPUTS = 5 * TILE;

// A thread's two rows. Their greatest scores are kept in powers of two, and their sums are the thread's part.
struct Rows {
    float top[2] = {-FLT_MAX, -FLT_MAX}, sum[2] = {}, shrink[2];

    // Turns scores into weights. What was summed before must then be scaled by `shrink`.
    template <int COUNT> __device__ __forceinline__ void weigh(float (&s)[COUNT]) {
        constexpr float SCALE = kopt::LOG2_E * 0.08838834764831845f;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
            float highest = s[2 * r];
#pragma unroll
            for (int j = 2 * r; j < COUNT; j += 4) highest = fmaxf(highest, fmaxf(s[j], s[j + 1]));
            highest = fmaxf(top[r], __fmul_rn(kopt::warp_reduce<4>(highest, kopt::Max{}), SCALE));
            shrink[r] = kopt::exp2_fast(top[r] - highest);
            top[r] = highest, sum[r] *= shrink[r];
        }
#pragma unroll
        for (int i = 0; i < COUNT; ++i) sum[i / 2 % 2] += s[i] = kopt::exp2_fast(fmaf(s[i], SCALE, -top[i / 2 % 2]));
    }
};

__global__ void __launch_bounds__(384, 1)
attention(const __grid_constant__ CUtensorMap queries, const __grid_constant__ CUtensorMap keys,
          const __grid_constant__ CUtensorMap values, const __grid_constant__ CUtensorMap outputs, int heads, int seq) {
    extern __shared__ __align__(1024) char tiles[];
    __shared__ kopt::Ring<1> query_ring;
    __shared__ kopt::Ring<2> key_ring, value_ring;
    if (threadIdx.x == 0) query_ring.init(2), key_ring.init(2), value_ring.init(2);
    __syncthreads();

    // The shuffle shows the compiler that a warp agrees on this.
    const int group = __shfl_sync(0xffffffff, threadIdx.x / 128, 0), thread = threadIdx.x % 128;
    const int length = (seq + 127) / 128, pairs = (length + 1) / 2;
    const auto for_each_row = [&](auto work) {
        for (int piece = blockIdx.x; piece < heads * pairs; piece += gridDim.x)
#pragma unroll 1
            for (int row = length - 1 - piece % pairs;; row = piece % pairs) {
                work(piece / pairs, row);
                if (row == piece % pairs) break;
            }
    };
    unsigned row_count = 0, step = 0;

    if (group == 2) {
        kopt::shrink_registers<24>();
        const auto load = [](int to, const CUtensorMap* map, kopt::Barrier& full, int tile, int head) {
            kopt::tma_load(tiles + to, map, full, 0, 128 * tile, head);
            kopt::tma_load(tiles + to + PANEL, map, full, 64, 128 * tile, head);
        };
        // Keys go from the diagonal back to the start.
        if (thread == 0) for_each_row([&](int head, int row) {
            load(KEYS + step % 2 * TILE, &keys, key_ring.claim(step, TILE), row, head);
            load(0, &queries, query_ring.claim(row_count++, TILE), row, head);
            for (int tile = row; tile >= 0; --tile, ++step) {
                if (tile > 0) load(KEYS + (step + 1) % 2 * TILE, &keys, key_ring.claim(step + 1, TILE), tile - 1, head);
                load(VALUES + step % 2 * TILE, &values, value_ring.claim(step, TILE), tile, head);
            }
        });
    } else {
        kopt::grow_registers<240>();
        const int my_row = thread / 32 * 16 + thread % 32 / 4, my_col = thread % 4 * 2;
        const auto take_turn = [&] { if (TURNS) kopt::group_sync(3 + group, 256); };
        const auto pass_turn = [&] { if (TURNS) kopt::group_arrive(4 - group, 256); };
        if (group == 1) pass_turn();

        for_each_row([&](int head, int row) {
            Rows rows;
            float s[64], out[64] = {};
            unsigned weights[8][4];
            const auto start_scores = [&] {
                const kopt::Operand a(tiles + group * PANEL / 2), b(tiles + KEYS + step % 2 * TILE);
                key_ring.wait(step);
                take_turn();
                kopt::wgmma_begin();
#pragma unroll
                for (int i = 0; i < 8; ++i) kopt::wgmma<bf16>(s, a + (i / 4 * PANEL + i % 4 * 32), b + (i / 4 * PANEL + i % 4 * 32), i > 0);
                kopt::wgmma_commit();
            };
            const auto start_outputs = [&] {
                const kopt::Operand b(tiles + VALUES + (step - 1) % 2 * TILE, PANEL);
                value_ring.wait(step - 1);
                kopt::wgmma_begin();
#pragma unroll
                for (int i = 0; i < 8; ++i) kopt::wgmma<bf16, true>(out, weights[i], b + 2048 * i);
                kopt::wgmma_commit();
            };
            const auto finish_outputs = [&] {
                kopt::wgmma_wait<0>(out);
                if (thread == 0) value_ring.release(step - 1);
            };
            const auto pack_weights = [&] {
#pragma unroll
                for (int i = 0; i < 32; ++i) weights[i / 4][i % 4] = kopt::pack<bf16>(s[2 * i], s[2 * i + 1]);
            };

            query_ring.wait(row_count);
            start_scores();
            pass_turn();
            kopt::wgmma_wait<0>(s);
            if (thread == 0) key_ring.release(step);
#pragma unroll
            for (int i = 0; i < 64; ++i)
                if (i / 4 * 8 + my_col + i % 2 > 64 * group + my_row + i / 2 % 2 * 8) s[i] = -INFINITY;
            rows.weigh(s);
            pack_weights();
            ++step;
#pragma unroll 1
            for (int left = row; left > 0; --left, ++step) {
                start_scores();
                start_outputs();
                pass_turn();
                kopt::wgmma_wait<1>(s);
                if (thread == 0) key_ring.release(step);
                rows.weigh(s);
                // Without a branch here, ptxas waits for the outputs before the softmax, and nothing overlaps.
                if (left > 1) key_ring.wait(step + 1);
                finish_outputs();
                pack_weights();
#pragma unroll
                for (int i = 0; i < 64; ++i) out[i] *= rows.shrink[i / 2 % 2];
            }
            if (thread == 0) query_ring.release(row_count), kopt::tma_store_wait<0>();
            ++row_count;
            start_outputs();
            const float scale[2] = {1.0f / kopt::warp_reduce<4>(rows.sum[0]), 1.0f / kopt::warp_reduce<4>(rows.sum[1])};
            finish_outputs();

            char* results = tiles + OUTPUTS + group * PANEL;
            kopt::group_sync(1 + group, 128);
#pragma unroll
            for (int i = 0; i < 64; i += 2)
                *reinterpret_cast<unsigned*>(results + i / 32 * PANEL / 2 + kopt::swizzled(my_row + i % 4 * 4, i % 32 / 4 * 8 + my_col)) =
                    kopt::pack<bf16>(out[i] * scale[i / 2 % 2], out[i + 1] * scale[i / 2 % 2]);
            kopt::fence_async();
            kopt::group_sync(1 + group, 128);
            if (thread == 0)
                for (int half = 0; half < 2; ++half) kopt::tma_store(&outputs, results + half * PANEL / 2, 64 * half, 128 * row + 64 * group, head);
        });
        if (group == 0) take_turn();
        if (thread == 0) kopt::tma_store_wait<0>();
    }
}
