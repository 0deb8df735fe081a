# A grid-stride loop whose geometry is left to the tuner.
# kopt: tune BLOCK = 4096, 1024
# kopt: tune NUM_WARPS = 4, 8
# kopt: launch relu<<<min(ceil_div(n, BLOCK), 4 * SM_COUNT)>>>(x, y, a, n, BLOCK)
import triton
import triton.language as tl


@triton.jit
def relu(x, y, a, n, BLOCK: tl.constexpr):
    for first in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(y + at, tl.maximum(a * tl.load(x + at, at < n), 0.0), at < n)
