# kopt: tune ROWS = 1, 2, 4
# kopt: tune WARPS_PER_ROW = 2, 1
# kopt: tune LOAD_POLICY = 1, 0, 2
# kopt: tune STORE_POLICY = 0, 1
# kopt: tune EARLY = 1, 0
# kopt: pick ROWS = 2, WARPS_PER_ROW = 1, LOAD_POLICY = 0, STORE_POLICY = 1, EARLY = 1
# kopt: let NUM_WARPS = ROWS * WARPS_PER_ROW
# kopt: launch add_layernorm<<<8192 / ROWS>>>(x, residual, weight, bias, out0, out1, ROWS, LOAD_POLICY, STORE_POLICY, EARLY)
import triton
import triton.language as tl


@triton.jit
def read(p, POLICY: tl.constexpr):
    if POLICY == 1:
        v = tl.load(p, eviction_policy="evict_first")
    elif POLICY == 2:
        v = tl.load(p, eviction_policy="evict_last")
    else:
        v = tl.load(p, cache_modifier=".cg")
    return v


@triton.jit
def write(p, v, POLICY: tl.constexpr):
    if POLICY == 1:
        tl.store(p, v.to(tl.bfloat16), cache_modifier=".cs")
    else:
        tl.store(p, v.to(tl.bfloat16))


@triton.jit
def parameters(p):
    a = tl.load(p, eviction_policy="evict_last")
    b = tl.load(p + 512, eviction_policy="evict_last")
    c = tl.load(p + 1024, eviction_policy="evict_last")
    return a, b, c


@triton.jit
def add_layernorm(x, residual, weight, bias, out0, out1, ROWS: tl.constexpr,
                  LOAD_POLICY: tl.constexpr, STORE_POLICY: tl.constexpr, EARLY: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, 512)[None, :]
    at = row * 1536 + col
    cols = tl.broadcast_to(col, (ROWS, 512))

    x0 = read(x + at, LOAD_POLICY)
    x1 = read(x + at + 512, LOAD_POLICY)
    x2 = read(x + at + 1024, LOAD_POLICY)
    r0 = read(residual + at, LOAD_POLICY)
    r1 = read(residual + at + 512, LOAD_POLICY)
    r2 = read(residual + at + 1024, LOAD_POLICY)
    if EARLY == 1:
        w0, w1, w2 = parameters(weight + cols)
        b0, b1, b2 = parameters(bias + cols)

    t0 = x0.to(tl.float32) + r0.to(tl.float32)
    t1 = x1.to(tl.float32) + r1.to(tl.float32)
    t2 = x2.to(tl.float32) + r2.to(tl.float32)
    write(out0 + at, t0, STORE_POLICY)
    write(out0 + at + 512, t1, STORE_POLICY)
    write(out0 + at + 1024, t2, STORE_POLICY)

    # The division is rounded exactly, so that a constant row has no deviation.
    total = tl.sum(t0 + t1 + t2, 1)
    mean = tl.div_rn(total, tl.full([ROWS], 1536.0, tl.float32))[:, None]
    d0 = t0 - mean
    d1 = t1 - mean
    d2 = t2 - mean
    variance = tl.sum(d0 * d0 + d1 * d1 + d2 * d2, 1) * (1.0 / 1536.0)
    scale = tl.rsqrt(variance + 1e-5)[:, None]

    if EARLY == 0:
        w0, w1, w2 = parameters(weight + cols)
        b0, b1, b2 = parameters(bias + cols)
    write(out1 + at, d0 * scale * w0.to(tl.float32) + b0.to(tl.float32), STORE_POLICY)
    write(out1 + at + 512, d1 * scale * w1.to(tl.float32) + b1.to(tl.float32), STORE_POLICY)
    write(out1 + at + 1024, d2 * scale * w2.to(tl.float32) + b2.to(tl.float32), STORE_POLICY)
