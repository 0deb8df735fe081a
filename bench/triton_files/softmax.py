# Softmax of rows of up to 4,096 floats, a program for each.
# kopt: tune NUM_WARPS = 8
# kopt: launch softmax<<<rows>>>(x, y, cols, 4096)
# mypy: ignore-errors
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    at, row = tl.arange(0, BLOCK), tl.program_id(0) * cols
    logits = tl.load(x + row + at, at < cols, float("-inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(y + row + at, weights / tl.sum(weights), at < cols)
