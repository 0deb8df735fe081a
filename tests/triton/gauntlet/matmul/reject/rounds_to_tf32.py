# Leaves tl.dot its default, which is TF32, in a float32 workload.
# kopt: launch matmul<<<dim3(ceil_div(M, 64), ceil_div(N, 64))>>>(A, B, C, M, N, K, 64, 32)
import triton
import triton.language as tl


@triton.jit
def matmul(A, B, C, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    cols = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros([TILE, TILE], tl.float32)
    for first in range(0, K, DEPTH):
        ks = first + tl.arange(0, DEPTH)
        a = tl.load(A + rows * K + ks[None, :], (rows < M) & (ks[None, :] < K), 0.0)
        b = tl.load(B + ks[:, None] * N + cols, (ks[:, None] < K) & (cols < N), 0.0)
        sums = tl.dot(a, b, sums)
    tl.store(C + rows * N + cols, sums, (rows < M) & (cols < N))
