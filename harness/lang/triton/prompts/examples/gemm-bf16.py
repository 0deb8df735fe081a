# Each program sums one tile of C. Tiles go down groups of 8 rows, so that neighbours share operands in L2.
#
# kopt: tune BM = 128, 64
# kopt: tune BN = 128, 256, 64
# kopt: tune BK = 64, 32
# kopt: tune NUM_WARPS = 4, 8
# kopt: tune NUM_STAGES = 3, 4, 2
# kopt: require NUM_STAGES * (BM + BN) * BK * 2 <= MAX_SHARED && BM * BN <= 4096 * NUM_WARPS
# kopt: launch gemm<<<ceil_div(M, BM) * ceil_div(N, BN)>>>(A, B, C, M, N, K, BM, BN, BK)
import triton
import triton.language as tl


@triton.jit
def gemm(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    N, K = N // 8 * 8, K // 8 * 8  # The same numbers, but loads may now be wide.
    group = 8 * tl.cdiv(N, BN)
    first, within = tl.program_id(0) // group * 8, tl.program_id(0) % group
    height = tl.minimum(tl.cdiv(M, BM) - first, 8)
    rows = (first + within % height) * BM + tl.arange(0, BM)[:, None]
    cols = within // height * BN + tl.arange(0, BN)[None, :]
    across, down = tl.arange(0, BK)[None, :], tl.arange(0, BK)[:, None]
    a, b = A + rows * K + across, B + down * N + cols
    sums = tl.zeros([BM, BN], tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a, (rows < M) & (across < K - k), 0.0)
        right = tl.load(b, (down < K - k) & (cols < N), 0.0)
        sums = tl.dot(left, right, sums)
        a, b = a + BK, b + BK * N
    tl.store(C + rows * N + cols, sums, (rows < M) & (cols < N))
