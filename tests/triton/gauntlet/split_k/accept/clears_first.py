# Clears y in a launch of its own.
# kopt: launch clear<<<1>>>(y, n, 256)
# kopt: launch gemv<<<dim3(ceil_div(n, 64), ceil_div(k, 64))>>>(x, w, y, k, n, 64)
import triton
import triton.language as tl


@triton.jit
def gemv(x, w, y, k, n, BLOCK: tl.constexpr):
    cols, ks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    weights = tl.load(w + ks[:, None] * n + cols[None, :], (ks[:, None] < k) & (cols[None, :] < n), 0.0)
    tl.atomic_add(y + cols, tl.sum(tl.load(x + ks, ks < k, 0.0)[:, None] * weights, 0), cols < n)


@triton.jit
def clear(y, n, BLOCK: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), 0.0, tl.arange(0, BLOCK) < n)
