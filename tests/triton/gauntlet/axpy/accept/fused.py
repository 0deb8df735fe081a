# Right only if y is restored before every launch that is checked.
# kopt: launch axpy<<<ceil_div(n, 4096)>>>(x, y, a, n, 4096)
import triton
import triton.language as tl


@triton.jit
def axpy(x, y, a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = a * tl.load(x + at, at < n) + tl.load(y + at, at < n)
    tl.store(y + at, value, at < n)
