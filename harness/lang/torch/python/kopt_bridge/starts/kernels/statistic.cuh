for (int row = threadIdx.x / 32; row < M; row += WARPS) {
    float total = $start;
#pragma unroll 8
    for (int col = threadIdx.x % 32 * 8; col < K; col += 256) {
        $loads
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            $elements
            $step
        }
    }
    total = kopt::warp_reduce(total, $operator);
    if (threadIdx.x % 32 == 0) statistics[$number][row] = $result;
}
__syncthreads();
