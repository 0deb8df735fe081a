# One wave of programs sums whole tiles, and a second launch adds their totals.
#
# kopt: tune BLOCK = 4096, 2048, 8192
# kopt: tune PER_SM = 4, 2, 8
# kopt: tune NUM_WARPS = 8, 4
# kopt: let PARTS = min(PER_SM * SM_COUNT, ceil_div(n, BLOCK))
# kopt: scratch float parts[PARTS]
# kopt: launch sums<<<PARTS>>>(x, parts, n, BLOCK)
# kopt: launch sums<<<1>>>(parts, total, PARTS, BLOCK)
import triton
import triton.language as tl


@triton.jit
def sums(x, out, n, BLOCK: tl.constexpr):
    at, whole = tl.arange(0, BLOCK), n // BLOCK
    last = whole * BLOCK + at
    total = tl.load(x + last, (last < n) & (tl.program_id(0) == 0), 0.0)
    for tile in range(tl.program_id(0), whole, tl.num_programs(0)):
        total += tl.load(x + tile * BLOCK + at)  # With no mask, the loads are wide.
    tl.store(out + tl.program_id(0), tl.sum(total))
