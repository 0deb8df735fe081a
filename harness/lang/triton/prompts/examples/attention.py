# A program keeps a tile of queries and walks over the keys, with a running maximum and sum for each row.
#
# kopt: tune BM = 128, 64
# kopt: tune BN = 64, 128, 32
# kopt: tune NUM_WARPS = 8, 4
# kopt: tune NUM_STAGES = 3, 2
# kopt: require BN <= BM && (BM + 2 * NUM_STAGES * BN) * 256 <= MAX_SHARED
# kopt: launch attention<<<dim3(ceil_div(seq, BM), batch * heads)>>>(q, k, v, o, seq, BM, BN)
import triton
import triton.language as tl

DIM = tl.constexpr(128)
SCALE = tl.constexpr(0.12751743082459868)  # log2(e) / sqrt(DIM)


@triton.jit
def attend(state, queries, k, v, rows, start, end, BN: tl.constexpr, MASKED: tl.constexpr):
    top, total, out = state
    for first in range(start, end, BN):
        keys = first + tl.arange(0, BN)
        at = keys[:, None] * DIM + tl.arange(0, DIM)[None, :]
        if MASKED:
            scores = tl.dot(queries, tl.load(k + at, keys[:, None] < end, 0.0).T) * SCALE
            scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
            values = tl.load(v + at, keys[:, None] < end, 0.0)
        else:
            scores = tl.dot(queries, tl.load(k + at).T) * SCALE
            values = tl.load(v + at)
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total = total * shrink + tl.sum(weights, 1)
        out = tl.dot(weights.to(values.dtype), values, out * shrink[:, None])
        top = higher
    return top, total, out


@triton.jit
def attention(q, k, v, o, seq, BM: tl.constexpr, BN: tl.constexpr):
    first = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM  # The longest start first.
    head = tl.program_id(1).to(tl.int64) * seq * DIM
    rows = first + tl.arange(0, BM)
    at = rows[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + head + at, rows[:, None] < seq, 0.0)
    state = tl.full([BM], -3.4e38, tl.float32), tl.zeros([BM], tl.float32), tl.zeros([BM, DIM], tl.float32)
    state = attend(state, queries, k + head, v + head, rows, 0, first, BN, False)
    state = attend(state, queries, k + head, v + head, rows, first, tl.minimum(first + BM, seq), BN, True)
    tl.store(o + head + at, state[2] / state[1][:, None], rows[:, None] < seq)
