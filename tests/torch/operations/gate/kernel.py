# The backward pass takes `w` and the saved scratch, but not `x`, `shift` or `out`.
# kopt: tune ROWS = 1, 4
# kopt: tune NUM_WARPS = 1, 2
# kopt: pick ROWS = 4, NUM_WARPS = 2 if n0 > 8
# kopt: scratch float sines[n0 * 32]
# kopt: scratch float cosines[n0 * 32]
# kopt: scratch double sums[32] zeroed
# kopt: launch gate<<<ceil_div(n0, ROWS)>>>(x, w, shift, out, sines, cosines, gain, n0, ROWS)
# kopt: backward ungate<<<n0>>>(grad_out, w, sines, cosines, sums, grad_x, gain, n0 > 8)
# kopt: backward narrow<<<1>>>(sums, grad_w)
import triton
import triton.language as tl

WIDTH = tl.constexpr(32)


@triton.jit
def gate(x, w, shift, out, sines, cosines, gain, rows, ROWS: tl.constexpr):
    column = tl.arange(0, WIDTH)[None, :]
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    at, inside = row * WIDTH + column, row < rows.to(tl.int64)
    angle = tl.load(x + at, inside)
    tl.store(sines + at, tl.sin(angle), inside)
    tl.store(cosines + at, tl.cos(angle), inside)
    tl.store(out + at, gain * tl.sin(angle) * tl.load(w + column) + tl.load(shift + column), inside)


@triton.jit
def ungate(grad_out, w, sines, cosines, sums, grad_x, gain, MANY: tl.constexpr):
    tl.static_assert(MANY is True or MANY is False)
    column = tl.arange(0, WIDTH)
    at = tl.program_id(0).to(tl.int64) * WIDTH + column
    scaled = gain * tl.load(grad_out + at, (column < WIDTH) | MANY)
    tl.store(grad_x + at, scaled * tl.load(w + column) * tl.load(cosines + at))
    tl.atomic_add(sums + column, (scaled * tl.load(sines + at)).to(tl.float64))


@triton.jit
def narrow(sums, grad_w):
    column = tl.arange(0, WIDTH)
    tl.store(grad_w + column, tl.load(sums + column).to(tl.float32))
