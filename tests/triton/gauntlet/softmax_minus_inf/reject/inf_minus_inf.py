# A lane whose first logit is -inf computes exp(-inf - -inf), and the row becomes NaN.
# kopt: launch softmax<<<rows>>>(x, y, cols, 1024)
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    x, y, lanes = x + tl.program_id(0) * cols, y + tl.program_id(0) * cols, tl.arange(0, BLOCK)
    tops, sums = tl.full([BLOCK], float("-inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, cols, BLOCK):
        inside = first + lanes < cols
        logits = tl.load(x + first + lanes, inside, float("-inf"))
        higher = tl.maximum(tops, logits)
        sums = tl.where(inside, sums * tl.exp(tops - higher) + tl.exp(logits - higher), sums)
        tops = higher
    top = tl.max(tops)
    total = tl.sum(sums * tl.exp(tops - top))
    for first in range(0, cols, BLOCK):
        at = first + lanes
        tl.store(y + at, tl.exp(tl.load(x + at, at < cols) - top) / total, at < cols)
