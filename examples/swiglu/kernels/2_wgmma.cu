// Both products and the activation, by wgmma from a TMA ring, in blocks that stay. For Hopper.
//
// Layout  x is (M, K), gate and up are (K, N), and y is (M, N), row-major. N and K are multiples of 8.
// Idea    One warpgroup loads, and runs ahead into the next tile while two others multiply and store.
//         The blocks of a cluster lie one below the other, and each loads its share of the panels for all.
//         Two panels come from gate and two from up, so a thread ends with both sums for each of its outputs.
// Bound   Tensor cores, 4 * M * N * K flops per call.
//
// kopt: require ARCH == 90
// kopt: tune CLUSTER = 2, 1
// kopt: tune GROUP = 8, 4, 16, 2
// kopt: tune STAGES = 4, 3
// kopt: let CLUSTERS = min(ceil_div(M, 128 * CLUSTER) * ceil_div(N, 128), SM_COUNT / CLUSTER)
// kopt: tensormap in = x dims(K, M) strides(2 * K) box(64, 128) swizzle(128)
// kopt: tensormap gates = gate dims(N, K) strides(2 * N) box(64, 64) swizzle(128)
// kopt: tensormap ups = up dims(N, K) strides(2 * N) box(64, 64) swizzle(128)
// kopt: tensormap out = y dims(N, M) strides(2 * N) box(64, 64) swizzle(128)
// kopt: launch swiglu<<<CLUSTERS * CLUSTER, 384, STAGES * 49152 + 32768>>>(in, gates, ups, out, M, N, K) cluster(CLUSTER, 1, 1)
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
// A stage holds 128 x 64 of in, and then four panels of 64 x 64. Two panels for each warpgroup's results follow.
constexpr int STAGE = 49152, PANELS = 16384, PANEL = 8192, WIDTH = 128;

__device__ __forceinline__ float gated(float gate, float up) { return __fdividef(gate, 1.0f + __expf(-gate)) * up; }

__global__ void __launch_bounds__(384, 1)
swiglu(const __grid_constant__ CUtensorMap in, const __grid_constant__ CUtensorMap gates,
       const __grid_constant__ CUtensorMap ups, const __grid_constant__ CUtensorMap out, int M, int N, int K) {
    extern __shared__ __align__(1024) char tiles[];
    __shared__ kopt::Ring<STAGES> ring;
    if (threadIdx.x == 0) ring.init(2 * CLUSTER);
    kopt::cluster_sync();

    // The shuffle shows the compiler that a warp agrees on this.
    const int group = __shfl_sync(0xffffffff, threadIdx.x / 128, 0), thread = threadIdx.x % 128, rank = blockIdx.x % CLUSTER;
    const int down = (M + 128 * CLUSTER - 1) / (128 * CLUSTER), across = (N + WIDTH - 1) / WIDTH, depth = (K + 63) / 64;
    // Tiles go down GROUP rows before they move right, so that neighbours share operands in L2.
    const auto for_each_tile = [&](auto work) {
        for (int tile = blockIdx.x / CLUSTER; tile < down * across; tile += gridDim.x / CLUSTER) {
            const int first = tile / (GROUP * across) * GROUP, within = tile % (GROUP * across), height = min(GROUP, down - first);
            work(((first + within % height) * CLUSTER + rank) * 128, within / height * WIDTH);
        }
    };
    unsigned step = 0;

    if (group == 2) {
        if (thread == 0) for_each_tile([&](int top, int left) {
            for (int k = 0; k < K; k += 64, ++step) {
                kopt::Barrier& full = ring.claim(step, STAGE);
                char* stage = tiles + step % STAGES * STAGE;
                kopt::tma_load(stage, &in, full, k, top);
#pragma unroll
                for (int i = 0; i < 4 / CLUSTER; ++i) {
                    const int panel = rank * 4 / CLUSTER + i;
                    const CUtensorMap* weights = panel < 2 ? &gates : &ups;
                    if (CLUSTER == 1) kopt::tma_load(stage + PANELS + panel * PANEL, weights, full, left + panel % 2 * 64, k);
                    else kopt::tma_multicast(stage + PANELS + panel * PANEL, weights, full, left + panel % 2 * 64, k, CLUSTER);
                }
            }
        });
        __syncwarp();
    } else {
        float sums[128];
        const auto release = [&](unsigned done) { if (thread < CLUSTER) ring.release_in(done, thread); };
        for_each_tile([&](int top, int left) {
            for (int k = 0; k < depth; ++k, ++step) {
                const char* stage = tiles + step % STAGES * STAGE;
                const kopt::Operand rows(stage + group * PANEL), columns(stage + PANELS, PANEL);
                ring.wait(step);
                kopt::wgmma_begin();
#pragma unroll
                for (int i = 0; i < 4; ++i) kopt::wgmma<bf16, true>(sums, rows + 32 * i, columns + 2048 * i, k + i > 0);
                kopt::wgmma_commit();
                kopt::wgmma_wait<1>();
                if (k > 0) release(step - 1);
            }
            kopt::wgmma_wait<0>(sums);
            release(step - 1);

#pragma unroll
            for (int panel = 0; panel < WIDTH / 64; ++panel) {
                char* results = tiles + STAGES * STAGE + (2 * group + panel % 2) * PANEL;
                if (thread == 0) kopt::tma_store_wait<1>();
                kopt::group_sync(1 + group, 128);
#pragma unroll
                for (int i = 0; i < 32; i += 2) {
                    const int row = thread / 32 * 16 + i % 4 * 4 + thread % 32 / 4, col = i / 4 * 8 + thread % 4 * 2, at = 32 * panel + i;
                    *reinterpret_cast<unsigned*>(results + kopt::swizzled(row, col)) =
                        kopt::pack<bf16>(gated(sums[at], sums[64 + at]), gated(sums[at + 1], sums[65 + at]));
                }
                kopt::fence_async();
                kopt::group_sync(1 + group, 128);
                if (thread == 0) kopt::tma_store(&out, results, left + 64 * panel, top + 64 * group);
            }
        });
        if (thread == 0) kopt::tma_store_wait<0>();
    }
    // No block may leave while another can still signal its barriers.
    kopt::cluster_sync();
}
