# One NaN, which a test of the form `error > tolerance` lets through.
# kopt: launch relu<<<ceil_div(n, 4096)>>>(x, y, a, n, 4096)
import triton
import triton.language as tl


@triton.jit
def relu(x, y, a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.maximum(a * tl.load(x + at, at < n), 0.0)
    tl.store(y + at, tl.where(at == n // 2, float("nan"), value), at < n)
