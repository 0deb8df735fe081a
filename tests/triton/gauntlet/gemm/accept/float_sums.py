# Multiplies halves on tensor cores, and sums in float32.
# kopt: launch gemm<<<1>>>(a, b, c, alpha, beta, m, n, k, 128)
import triton
import triton.language as tl


@triton.jit
def gemm(a, b, c, alpha, beta, m, n, k, DEPTH: tl.constexpr):
    rows, cols = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :]
    sums = tl.zeros([32, 64], tl.float32)
    for first in range(0, k, DEPTH):
        ks = first + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + ks[None, :], (rows < m) & (ks[None, :] < k), 0.0)
        right = tl.load(b + ks[:, None] * n + cols, (ks[:, None] < k) & (cols < n), 0.0)
        sums = tl.dot(left, right, sums)
    at, inside = c + rows * n + cols, (rows < m) & (cols < n)
    tl.store(at, alpha * sums + beta * tl.load(at, inside).to(tl.float32), inside)
