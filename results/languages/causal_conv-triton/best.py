# kopt: tune N = 256, 512, 1024
# kopt: tune NUM_WARPS = 4, 2, 8
# kopt: tune LP = 1, 0
# kopt: tune SP = 0, 1
# kopt: pick N = 256, NUM_WARPS = 8, LP = 0, SP = 1
# kopt: require N <= NUM_WARPS * 128
# kopt: launch conv_silu<<<2097152 / N>>>(x, weight, bias, out, N, LP, SP)
import triton
import triton.language as tl
import triton.language.extra.libdevice as libdevice


@triton.jit
def unpack4(v):
    lo = v.to(tl.int32)
    hi = (v >> 32).to(tl.int32)
    a = (lo << 16).to(tl.float32, bitcast=True)
    b = (lo & -65536).to(tl.float32, bitcast=True)
    c = (hi << 16).to(tl.float32, bitcast=True)
    d = (hi & -65536).to(tl.float32, bitcast=True)
    return a, b, c, d


@triton.jit
def point(a, b, c, d, w0, w1, w2, w3, bb):
    s = bb + a * w0
    s = s + b * w1
    s = s + c * w2
    s = s + d * w3
    e = tl.exp2(s * -1.4426950408889634)
    return libdevice.fast_dividef(s, 1.0 + e).to(tl.bfloat16)


@triton.jit
def conv_silu(x, weight, bias, out, N: tl.constexpr, LP: tl.constexpr, SP: tl.constexpr):
    pid = tl.program_id(0)
    # A chunk is 8 elements, and a row is 256 chunks.
    chunk = pid * N + tl.arange(0, N)
    x64 = x.to(tl.pointer_type(tl.int64))
    w64 = weight.to(tl.pointer_type(tl.int64))

    body = x64 + (chunk[:, None] * 2 + tl.arange(0, 2)[None, :])
    halo = x64 + (chunk * 2 - 1)
    inside = (chunk & 255) != 0
    if LP == 1:
        cur = tl.load(body, eviction_policy="evict_first")
        prev = tl.load(halo, mask=inside, other=0, eviction_policy="evict_first")
    else:
        cur = tl.load(body)
        prev = tl.load(halo, mask=inside, other=0)

    if N <= 256:
        ch = ((pid * N) >> 8) & 1023
    else:
        ch = (chunk >> 8) & 1023
    wv = tl.load(w64 + ch)
    bb = tl.load(bias + ch).to(tl.float32)
    w0, w1, w2, w3 = unpack4(wv)

    first, second = tl.split(cur)
    p0, p1, p2, p3 = unpack4(prev)
    x0, x1, x2, x3 = unpack4(first)
    x4, x5, x6, x7 = unpack4(second)

    o0 = point(p1, p2, p3, x0, w0, w1, w2, w3, bb)
    o1 = point(p2, p3, x0, x1, w0, w1, w2, w3, bb)
    o2 = point(p3, x0, x1, x2, w0, w1, w2, w3, bb)
    o3 = point(x0, x1, x2, x3, w0, w1, w2, w3, bb)
    o4 = point(x1, x2, x3, x4, w0, w1, w2, w3, bb)
    o5 = point(x2, x3, x4, x5, w0, w1, w2, w3, bb)
    o6 = point(x3, x4, x5, x6, w0, w1, w2, w3, bb)
    o7 = point(x4, x5, x6, x7, w0, w1, w2, w3, bb)

    even = tl.join(tl.join(o0, o4), tl.join(o2, o6))
    odd = tl.join(tl.join(o1, o5), tl.join(o3, o7))
    res = tl.reshape(tl.join(even, odd), [N, 8])

    dest = out + (chunk[:, None] * 8 + tl.arange(0, 8)[None, :])
    if SP == 1:
        tl.store(dest, res, cache_modifier=".cs")
    else:
        tl.store(dest, res)
