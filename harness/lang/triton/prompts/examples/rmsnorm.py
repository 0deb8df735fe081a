# A program keeps its row in one tile, so that the row is read once.
#
# kopt: tune NUM_WARPS = 8, 4, 16, 32
# kopt: let BLOCK = max(next_pow2(cols), 256)
# kopt: require BLOCK <= 2048 * NUM_WARPS
# kopt: launch rmsnorm<<<rows>>>(x, weight, y, cols, eps, BLOCK)
import triton
import triton.language as tl


@triton.jit
def rmsnorm(x, weight, y, cols, eps, BLOCK: tl.constexpr):
    start, at = tl.program_id(0).to(tl.int64) * cols, tl.arange(0, BLOCK)
    row = tl.load(x + start + at, at < cols, 0.0, eviction_policy="evict_first").to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / cols + eps)
    weights = tl.load(weight + at, at < cols, eviction_policy="evict_last").to(tl.float32)
    tl.store(y + start + at, row * scale * weights, at < cols)
