# A reduction of its own, which passes NaN on.
# kopt: launch row_max<<<rows>>>(x, y, cols, 2048)
import triton
import triton.language as tl


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_max(x, y, cols, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * cols + at, at < cols, float("-inf"))
    tl.store(y + tl.program_id(0), tl.reduce(values, 0, larger))
