# kopt: scratch float halved[256]
# kopt: prepare halve<<<1>>>(fc_weight, halved)
# kopt: launch product<<<n0>>>(x, halved, out)
import triton
import triton.language as tl


@triton.jit
def halve(weight, halved):
    at = tl.arange(0, 256)
    tl.store(halved + at, 0.5 * tl.load(weight + at))


@triton.jit
def product(x, halved, out):
    row, k, column = tl.program_id(0).to(tl.int64), tl.arange(0, 32), tl.arange(0, 8)
    terms = tl.load(x + row * 32 + k)[None, :] * tl.load(halved + column[:, None] * 32 + k[None, :])
    tl.store(out + row * 8 + column, tl.sum(terms, 1))
