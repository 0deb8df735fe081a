# Each way that Triton passes an argument. `by_triton.py` makes the same launches. The stand-in runs none of this code.
#
# kopt: let NUM_WARPS = 8
# kopt: let NUM_STAGES = 4
# kopt: scratch __half halves[256 * 128]
# kopt: tensormap tiles = halves dims(128, 256) strides(256) box(128, 64)
# kopt: tensormap line = x dims(n) box(64)
# kopt: launch copy_scalars<<<dim3(ceil_div(n, 1024), 2, 3)>>>(x, y, n, 1, 1 << 40, 0.5, 0.25, 7, 32, None, 1024)
# kopt: launch copy_scalars<<<1>>>(x, y, n, 3, -16, 0.5, 0.25, 1, 1, x, 256) warps(2) cooperative
# kopt: launch copy_mapped<<<2>>>(x, y, n, tiles, line) warps(4)
# kopt: launch copy_making_a_map<<<3>>>(x, y, n, halves, n > 1, True) stages(2)
# kopt: launch copy_scalars<<<5>>>(x, y, n, 1, 3, 0.5, 0.25, 7, 32, None, 1024) ctas(2) if ARCH >= 90
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit(do_not_specialize=["free"])
def copy_scalars(
    x, y, n, step, far, a, wide: tl.float64, long: tl.int64, free, bias, B: tl.constexpr, D: tl.constexpr = tl.float32
):  # fmt: skip
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i * step + far + long + free, mask=i < n).to(D)
    if bias is not None:
        v += tl.load(bias)
    tl.store(y + i, libdevice.tanh(v) * a + (wide * 2).to(D), mask=i < n)


@triton.jit
def copy_mapped(x, y, n, tiles, line):
    total = tl.zeros((64, 64), tl.float32)
    for k in range(0, n, 64):
        total = tl.dot(tiles.load([k, 0]), tiles.load([k + 64, 0]).T, total)
    tl.store(y + tl.arange(0, 64), tl.sum(total, 0) + line.load([0]))


@triton.jit
def copy_making_a_map(x, y, n, halves, flag, FLAG: tl.constexpr):
    tiles = tl.make_tensor_descriptor(halves, [256, 128], [128, 1], [32, 64])
    tiles.store([32, 0], tiles.load([0, 0]) + 1)
    tl.store(y, 0.0, mask=flag & FLAG)
