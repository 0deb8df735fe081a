// The built-in norms' rows in registers, with this part's steps
//
// Layout  The matrices are M x K, and K is a multiple of 8.
// Idea    A block reads a row once, and keeps it in registers through all its reductions. A thread keeps the same columns
//         from row to row, so its share of any sum down the columns stays in registers too. A second launch adds the
//         blocks' shares, so the result repeats bit for bit.
// Bound   Memory, each matrix once.
//
// kopt: tune VECTORS = 1, 2, 4, 8
// kopt: tune THREADS = 32, 64, 128, 256, 512
// kopt: tune WARPS_PER_SM = $warps
// kopt: require $cols <= 8 * THREADS * VECTORS && (THREADS == 32 || $cols > 4 * THREADS * VECTORS) && VECTORS * $kept <= 24
// kopt: let BLOCKS = WARPS_PER_SM ? min($rows, max(1, 32 * WARPS_PER_SM / THREADS) * SM_COUNT) : $rows
$scratch
// kopt: launch by_rows<<<BLOCKS, THREADS>>>($arguments)
$after
#include <kopt.cuh>

$helpers
__global__ void __launch_bounds__(THREADS)
by_rows($parameters) {
    const int M = $rows, K = $cols;
    // Runs step(v, col) for each eight columns of this thread.
    const auto for_own = [&](auto step) {
#pragma unroll
        for (int v = 0; v < VECTORS; ++v)
            if (8 * (v * THREADS + threadIdx.x) < K) step(v, 8 * (v * THREADS + int(threadIdx.x)));
    };
    $shares
    for (int row = blockIdx.x; row < M; row += gridDim.x) {
        $body
    }
    $ends
}
