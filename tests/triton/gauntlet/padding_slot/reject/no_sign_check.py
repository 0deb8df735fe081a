# Slot -1 is written before the cache.
# kopt: launch store_kv<<<tokens>>>(key, slots, cache, dim, 256)
import triton
import triton.language as tl


@triton.jit
def store_kv(key, slots, cache, dim, BLOCK: tl.constexpr):
    at, slot = tl.arange(0, BLOCK), tl.load(slots + tl.program_id(0))
    values = tl.load(key + tl.program_id(0) * dim + at, at < dim)
    tl.store(cache + slot * dim + at, values, at < dim)
