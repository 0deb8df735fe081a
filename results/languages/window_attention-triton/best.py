# kopt: tune BM = 64, 128
# kopt: tune TMA = 0, 1
# kopt: tune AHEAD = 1, 0
# kopt: tune NUM_STAGES = 3, 4
# kopt: require BM == 128 || NUM_STAGES == 3
# kopt: let NUM_WARPS = BM / 16
# kopt: tensormap kd = k dims(64, 65536) strides(128) box(64, 64)
# kopt: tensormap vd = v dims(64, 65536) strides(128) box(64, 64)
# kopt: launch window<<<65536 / BM>>>(q, k, v, out, kd, vd, BM, TMA, AHEAD)
import triton
import triton.language as tl

SCALE = tl.constexpr(0.18033688011112042)  # log2(e) / sqrt(64)


@triton.jit
def prefetch(base, tile, wanted, THREADS: tl.constexpr):
    # One thread asks for the 8 KiB tile.
    skip = tl.arange(0, THREADS) + 1 - wanted.to(tl.int32)
    address = (base + tl.minimum(tile, 1023) * 4096).to(tl.int64) + tl.zeros([THREADS], tl.int64)
    tl.inline_asm_elementwise(
        "{ .reg .pred pf; setp.eq.s32 pf, $2, 0; @pf cp.async.bulk.prefetch.L2.global [$1], 8192; mov.u32 $0, 0; }",
        "=r,l,r",
        [address, skip],
        dtype=tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def window(q, k, v, out, kd, vd, BM: tl.constexpr, TMA: tl.constexpr, AHEAD: tl.constexpr):
    G: tl.constexpr = BM // 64
    first = tl.program_id(0) * G
    last = first + (G - 1)
    r = tl.arange(0, BM)
    c = tl.arange(0, 64)

    for g in tl.static_range(G):
        prefetch(k, last - g, first >= 0, BM * 2)
        prefetch(v, last - g, first >= 0, BM * 2)

    queries = tl.load(q + first * 4096 + (r[:, None] * 64 + c[None, :]))

    top = tl.full([BM], -3.0e38, tl.float32)
    total = tl.zeros([BM], tl.float32)
    acc = tl.zeros([BM, 64], tl.float32)
    at = c[:, None] * 64 + c[None, :]
    steps = tl.minimum(first & 15, 4) + G

    for j in range(0, steps):
        tile = last - j
        if TMA == 1:
            keys = kd.load([tile * 64, 0])
            values = vd.load([tile * 64, 0])
        else:
            keys = tl.load(k + tile * 4096 + at)
            values = tl.load(v + tile * 4096 + at)
        s = tl.dot(queries, tl.trans(keys))
        if (j < G) | (j >= 4):
            behind = (r + (j - (G - 1)) * 64)[:, None] - c[None, :]
            s = tl.where(behind.to(tl.uint32) < 256, s, float("-inf"))
            if AHEAD == 1:
                # Once this wave's data is here, DRAM starts on the next wave's.
                later = tile + 528
                wanted = (j < G) & (later < 1024)
                prefetch(q, later, wanted, BM * 2)
                prefetch(k, later, wanted, BM * 2)
                prefetch(v, later, wanted, BM * 2)
        higher = tl.maximum(top, tl.max(s, 1) * SCALE)
        p = tl.exp2(s * SCALE - higher[:, None])
        shrink = tl.exp2(top - higher)
        total = total * shrink + tl.sum(p, 1)
        acc = tl.dot(p.to(tl.bfloat16), values, acc * shrink[:, None])
        top = higher

    inverse = 1.0 / tl.where(total == 0.0, 1.0, total)
    result = (acc * inverse[:, None]).to(tl.bfloat16)
    tl.store(out + first * 4096 + (r[:, None] * 64 + c[None, :]), result)
