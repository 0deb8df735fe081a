# Rounds the normalized value to bfloat16 before it meets gamma, as Llama does.
# kopt: launch rmsnorm<<<rows>>>(x, gamma, y, eps, cols, 8192)
import triton
import triton.language as tl


@triton.jit
def rmsnorm(x, gamma, y, eps, cols, BLOCK: tl.constexpr):
    at, row = tl.arange(0, BLOCK), tl.program_id(0) * cols
    values = tl.load(x + row + at, at < cols, 0.0).to(tl.float32)
    normal = values * tl.rsqrt(tl.sum(values * values) / cols + eps)
    tl.store(y + row + at, normal.to(tl.bfloat16) * tl.load(gamma + at, at < cols), at < cols)
