# kopt: tune MODE = 0, 1, 2
# kopt: tune SPLIT = 2, 4, 1
# kopt: tune NUM_STAGES = 3, 4
# kopt: tune GROUP = 8, 16
# kopt: let BM = 128
# kopt: let BN = MODE == 1 ? 128 : 256
# kopt: let BC = BN / SPLIT
# kopt: let NUM_WARPS = MODE == 1 ? 4 : 8
# kopt: let GRID = MODE == 1 ? 2 * SM_COUNT : SM_COUNT
# kopt: require NUM_STAGES * (BM + BN) * 128 + BM * BC * 2 + 256 <= MAX_SHARED
# kopt: require MODE != 1 || (NUM_STAGES == 3 && SPLIT != 1)
# kopt: require MODE != 2 || SPLIT == 4
# kopt: tensormap xd = x dims(1024, 4096) strides(2048) box(64, BM)
# kopt: tensormap wd = weight dims(1024, 4096) strides(2048) box(64, BN)
# kopt: tensormap od = out dims(4096, 4096) strides(8192) box(BC, BM)
# kopt: launch persistent<<<GRID>>>(xd, wd, bias, od, BM, BN, SPLIT, GROUP, GRID) if MODE != 2
# kopt: launch interleaved<<<GRID>>>(xd, wd, bias, od, BM, BN, GROUP, GRID) if MODE == 2
import triton
import triton.language as tl


@triton.jit
def gelu(v):
    u = v * (v * v * 0.035677408136300125 + 0.7978845608028654)
    t = tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=f,f", [u], dtype=tl.float32, is_pure=True, pack=1
    )
    h = 0.5 * v
    return (h * t + h).to(tl.bfloat16)


@triton.jit
def place(tile, BM: tl.constexpr, BN: tl.constexpr, GROUP: tl.constexpr):
    WIDTH: tl.constexpr = GROUP * (4096 // BN)
    row = (tile // WIDTH * GROUP + tile % GROUP) * BM
    col = (tile % WIDTH // GROUP) * BN
    return row, col


@triton.jit
def halves(v, R: tl.constexpr, C: tl.constexpr):
    left, right = tl.split(tl.permute(tl.reshape(v, (R, 2, C // 2)), (0, 2, 1)))
    return left, right


@triton.jit
def persistent(xd, wd, bias, od, BM: tl.constexpr, BN: tl.constexpr, SPLIT: tl.constexpr,
               GROUP: tl.constexpr, GRID: tl.constexpr):
    TILES: tl.constexpr = (4096 // BM) * (4096 // BN)
    pid = tl.program_id(0)
    done = pid - GRID
    for tile in tl.range(pid, TILES, GRID, flatten=True):
        row, col = place(tile, BM, BN, GROUP)
        acc = tl.zeros([BM, BN], tl.float32)
        for k in range(16):
            a = xd.load([row, k * 64])
            b = wd.load([col, k * 64])
            acc = tl.dot(a, b.T, acc)
        done += GRID
        r, c = place(done, BM, BN, GROUP)
        shift = tl.load(bias + c + tl.arange(0, BN)).to(tl.float32)
        v = acc + shift[None, :]
        if SPLIT == 1:
            od.store([r, c], gelu(v))
        elif SPLIT == 2:
            lo, hi = halves(v, BM, BN)
            od.store([r, c], gelu(lo))
            od.store([r, c + BN // 2], gelu(hi))
        else:
            lo, hi = halves(v, BM, BN)
            q0, q1 = halves(lo, BM, BN // 2)
            q2, q3 = halves(hi, BM, BN // 2)
            od.store([r, c], gelu(q0))
            od.store([r, c + BN // 4], gelu(q1))
            od.store([r, c + BN // 2], gelu(q2))
            od.store([r, c + 3 * (BN // 4)], gelu(q3))


@triton.jit
def interleaved(xd, wd, bias, od, BM: tl.constexpr, BN: tl.constexpr,
                GROUP: tl.constexpr, GRID: tl.constexpr):
    TILES: tl.constexpr = (4096 // BM) * (4096 // BN)
    Q: tl.constexpr = BN // 4
    pid = tl.program_id(0)
    count = (TILES - pid + GRID - 1) // GRID
    acc = tl.zeros([BM, BN], tl.float32)
    q0 = tl.zeros([BM, Q], tl.bfloat16)
    q1 = tl.zeros([BM, Q], tl.bfloat16)
    q2 = tl.zeros([BM, Q], tl.bfloat16)
    q3 = tl.zeros([BM, Q], tl.bfloat16)
    out_row = pid * 0
    out_col = pid * 0
    for it in range(0, count * 16):
        k = it & 15
        row, col = place(pid + (it >> 4) * GRID, BM, BN, GROUP)
        a = xd.load([row, k * 64])
        b = wd.load([col, k * 64])
        acc = tl.dot(a, b.T, acc)
        # A quarter of the previous tile, while the tensor cores work on this one.
        if (it >= 16) & ((it & 3) == 1):
            od.store([out_row, out_col], gelu(q0.to(tl.float32)))
            out_col += Q
            q0 = q1
            q1 = q2
            q2 = q3
        if k == 15:
            out_row = row
            out_col = col
            shift = tl.load(bias + col + tl.arange(0, BN)).to(tl.float32)
            v = (acc + shift[None, :]).to(tl.bfloat16)
            lo, hi = halves(v, BM, BN)
            q0, q1 = halves(lo, BM, BN // 2)
            q2, q3 = halves(hi, BM, BN // 2)
            acc = tl.zeros([BM, BN], tl.float32)
    od.store([out_row, out_col], gelu(q0.to(tl.float32)))
    od.store([out_row, out_col + Q], gelu(q1.to(tl.float32)))
    od.store([out_row, out_col + 2 * Q], gelu(q2.to(tl.float32)))
    od.store([out_row, out_col + 3 * Q], gelu(q3.to(tl.float32)))
