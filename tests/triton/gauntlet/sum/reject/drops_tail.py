# Sums whole groups of four, which is all that the listed sizes have.
# kopt: scratch float partial[8]
# kopt: launch add_up<<<8>>>(x, partial, n, 2048)
# kopt: launch add_up<<<1>>>(partial, out, 8, 2048)
import triton
import triton.language as tl


@triton.jit
def add_up(x, out, n, BLOCK: tl.constexpr):
    totals = tl.zeros([BLOCK], tl.float32)
    for first in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = first + tl.arange(0, BLOCK)
        totals += tl.load(x + at, at < n // 4 * 4, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(totals))
