# It reads `m` through one parameter and writes it through another.
# kopt: launch update<<<ceil_div(n0, 256)>>>(p, grad, m, m, lr, step, n0, 256)
import triton
import triton.language as tl


@triton.jit
def update(p, grad, old, new, lr: tl.float64, step, n, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    moment = tl.load(old + at, at < n) + tl.load(grad + at, at < n)
    tl.store(new + at, moment, at < n)
    tl.store(p + at, tl.load(p + at, at < n) - moment * (lr / step.to(tl.float32)).to(tl.float32), at < n)
