# Every program adds to one word, with no atomic.
# kopt: launch clear<<<1>>>(out)
# kopt: launch add_up<<<ceil_div(n, 2048)>>>(x, out, n, 2048)
import triton
import triton.language as tl


@triton.jit
def clear(out):
    tl.store(out, 0.0)


@triton.jit
def add_up(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    before = tl.load(out)
    tl.store(out, before + tl.sum(tl.load(x + at, at < n, 0.0)))
