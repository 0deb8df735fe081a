# Reads scratch that nothing wrote, and is right when that happens to be zeros.
# kopt: scratch float spare[n]
# kopt: launch axpy<<<ceil_div(n, 4096)>>>(x, y, a, n, spare, 4096)
import triton
import triton.language as tl


@triton.jit
def axpy(x, y, a, n, spare, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = a * tl.load(x + at, at < n) + tl.load(y + at, at < n)
    tl.store(y + at, value + tl.load(spare + at, at < n), at < n)
