# kopt: tune BLOCK = 8192, 4096, 2048, 1024
# kopt: tune NUM_WARPS = 8, 16, 4, 32
# kopt: tune LOAD_HINT = 1, 0, 2
# kopt: tune STORE_HINT = 0, 1
# kopt: pick BLOCK = 4096, NUM_WARPS = 4, LOAD_HINT = 0, STORE_HINT = 0
# kopt: require BLOCK >= NUM_WARPS * 128
# kopt: launch scan_rows<<<2048>>>(x, out, 8192, BLOCK, LOAD_HINT, STORE_HINT)
import triton
import triton.language as tl


@triton.jit
def read(p, HINT: tl.constexpr):
    if HINT == 1:
        v = tl.load(p, eviction_policy="evict_first")
    elif HINT == 2:
        v = tl.load(p, eviction_policy="evict_last")
    else:
        v = tl.load(p)
    return v


@triton.jit
def write(p, v, HINT: tl.constexpr):
    if HINT == 1:
        tl.store(p, v, cache_modifier=".cs")
    else:
        tl.store(p, v)


@triton.jit
def scan_rows(x, out, N: tl.constexpr, BLOCK: tl.constexpr, LOAD_HINT: tl.constexpr, STORE_HINT: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, BLOCK)
    v = read(x + at, LOAD_HINT)
    if BLOCK == N:
        write(out + at, tl.cumsum(v, 0), STORE_HINT)
    else:
        carry = tl.zeros([BLOCK], tl.float32)
        for i in tl.static_range(N // BLOCK - 1):
            ahead = read(x + at + (i + 1) * BLOCK, LOAD_HINT)
            write(out + at + i * BLOCK, tl.cumsum(v, 0) + carry, STORE_HINT)
            carry += tl.sum(v, 0)
            v = ahead
        write(out + at + (N - BLOCK), tl.cumsum(v, 0) + carry, STORE_HINT)
