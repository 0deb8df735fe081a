# The mean, then the variance about it.
# kopt: launch layernorm<<<rows>>>(x, gamma, beta, y, eps, cols, 4096)
import triton
import triton.language as tl


@triton.jit
def layernorm(x, gamma, beta, y, eps, cols, BLOCK: tl.constexpr):
    at, row = tl.arange(0, BLOCK), tl.program_id(0) * cols
    inside = at < cols
    values = tl.load(x + row + at, inside, 0.0)
    mean = tl.sum(values) / cols
    centred = tl.where(inside, values - mean, 0.0)
    variance = tl.sum(centred * centred) / cols
    normal = (values - mean) * tl.rsqrt(variance + eps)
    tl.store(y + row + at, normal * tl.load(gamma + at, inside) + tl.load(beta + at, inside), inside)
