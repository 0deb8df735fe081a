# The first slice clears y while the other slices may already be adding to it.
# kopt: launch gemv<<<dim3(ceil_div(n, 64), ceil_div(k, 64))>>>(x, w, y, k, n, 64)
import triton
import triton.language as tl


@triton.jit
def gemv(x, w, y, k, n, BLOCK: tl.constexpr):
    cols, ks = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    if tl.program_id(1) == 0:
        tl.store(y + cols, 0.0, cols < n)
    tl.debug_barrier()
    weights = tl.load(w + ks[:, None] * n + cols[None, :], (ks[:, None] < k) & (cols[None, :] < n), 0.0)
    tl.atomic_add(y + cols, tl.sum(tl.load(x + ks, ks < k, 0.0)[:, None] * weights, 0), cols < n)
