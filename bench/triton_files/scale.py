# y = a x.
# kopt: launch scale<<<ceil_div(n, 1024)>>>(x, y, a, n, 1024)
# mypy: ignore-errors
import triton
import triton.language as tl


@triton.jit
def scale(x, y, a, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, a * tl.load(x + at, at < n), at < n)
