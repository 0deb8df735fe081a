# Takes the maximum from the first tile only: one spike elsewhere overflows.
# kopt: launch softmax<<<rows>>>(x, y, cols, 2048)
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    x, y, lanes = x + tl.program_id(0) * cols, y + tl.program_id(0) * cols, tl.arange(0, BLOCK)
    top = tl.max(tl.load(x + lanes, lanes < cols, float("-inf")))
    total = 0.0
    for first in range(0, cols, BLOCK):
        total += tl.sum(tl.exp(tl.load(x + first + lanes, first + lanes < cols, float("-inf")) - top))
    for first in range(0, cols, BLOCK):
        at = first + lanes
        tl.store(y + at, tl.exp(tl.load(x + at, at < cols) - top) / total, at < cols)
