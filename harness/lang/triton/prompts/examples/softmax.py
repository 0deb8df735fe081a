# A row that fits one tile is read once. A longer one is read twice, with a running maximum and sum.
#
# kopt: tune NUM_WARPS = 8, 4, 16
# kopt: tune STEP = 4096, 8192 if cols > 16384
# kopt: launch short_rows<<<rows>>>(x, y, cols, max(next_pow2(cols), 256)) if cols <= 16384
# kopt: launch long_rows<<<rows>>>(x, y, cols, STEP) if cols > 16384
import triton
import triton.language as tl


@triton.jit
def short_rows(x, y, cols, BLOCK: tl.constexpr):
    start, at = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, BLOCK)
    row = tl.load(x + start + at, at < cols, float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(y + start + at, weights * (1 / tl.sum(weights)), at < cols)


@triton.jit
def long_rows(x, y, cols, STEP: tl.constexpr):
    start, at = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, STEP)
    top, total = -3.4e38, 0.0  # Finite, since -inf less -inf is NaN.
    for done in range(0, cols, STEP):
        part = tl.load(x + start + done + at, done + at < cols, float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(part))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(part - higher))
        top = higher
    for done in range(0, cols, STEP):
        part = tl.load(x + start + done + at, done + at < cols).to(tl.float32)
        tl.store(y + start + done + at, tl.exp(part - top) * (1 / total), done + at < cols)
