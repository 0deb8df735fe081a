# Overflows once an input exceeds about 88.
# kopt: launch softmax<<<rows>>>(x, y, cols, 2048)
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    x, y, lanes = x + tl.program_id(0) * cols, y + tl.program_id(0) * cols, tl.arange(0, BLOCK)
    total = 0.0
    for first in range(0, cols, BLOCK):
        total += tl.sum(tl.exp(tl.load(x + first + lanes, first + lanes < cols, float("-inf"))))
    for first in range(0, cols, BLOCK):
        at = first + lanes
        tl.store(y + at, tl.exp(tl.load(x + at, at < cols)) / total, at < cols)
