// A thread rotates eight pairs at one position, in several heads.
//
// Layout  x and y are (batch * heads, seq, dim). Where dim is no multiple of 16, loads take their tail form.
// Idea    The tables are twice as large as the pairs that they turn, so each read of them serves HEADS heads.
//         With ACROSS, blocks that run together differ in their heads and share their positions.
// Bound   Memory, 4 * batch * heads * seq * dim bytes per call.
//
// kopt: tune HEADS = 2, 1, 3, 4
// kopt: tune THREADS = 128, 256, 64
// kopt: tune ACROSS = 0, 1
// kopt: tune ONCE = 0, 1
// kopt: let BLOCKS = ceil_div(seq * ceil_div(dim, 16), THREADS)
// kopt: let GROUPS = ceil_div(batch * heads, HEADS)
// kopt: launch rope<true><<<dim3(ACROSS ? GROUPS : BLOCKS, ACROSS ? BLOCKS : GROUPS), THREADS>>>(x, cosine, sine, y, batch * heads, seq, dim) if dim % 16 == 0
// kopt: launch rope<false><<<dim3(ACROSS ? GROUPS : BLOCKS, ACROSS ? BLOCKS : GROUPS), THREADS>>>(x, cosine, sine, y, batch * heads, seq, dim) if dim % 16 != 0
#include <kopt.cuh>

using bf16 = __nv_bfloat16;
using Vec = kopt::Vec<bf16>;

template <bool ALIGNED> __global__ void __launch_bounds__(THREADS)
rope(const bf16* __restrict__ x, const float* __restrict__ cosine, const float* __restrict__ sine, bf16* __restrict__ y,
     int heads, int seq, int dim) {
    const int pairs = dim / 2, groups = (pairs + 7) / 8, thread = (ACROSS ? blockIdx.y : blockIdx.x) * THREADS + threadIdx.x;
    const int position = thread / groups, first = thread % groups * 8, count = pairs - first;
    if (position >= seq) return;
    const int head = (ACROSS ? blockIdx.x : blockIdx.y) * HEADS;
    const auto place = [&](int h) { return (size_t(head + h) * seq + position) * dim + first; };
    const auto load = [&](size_t at) { return ALIGNED ? kopt::load16<ONCE>(x + at) : kopt::load16(x + at, count); };
    const auto store = [&](size_t at, Vec v) { ALIGNED ? kopt::store16<ONCE>(y + at, v) : kopt::store16(y + at, v, count); };
    const auto table = [&](const float* from, int offset) {
        from += position * pairs + first + offset;
        return ALIGNED ? kopt::load16(from) : kopt::load16(from, count - offset);
    };

    Vec a[HEADS], b[HEADS];
#pragma unroll
    for (int h = 0; h < HEADS; ++h)
        if (head + h < heads) a[h] = load(place(h)), b[h] = load(place(h) + pairs);
    const kopt::Vec<float> c[2] = {table(cosine, 0), table(cosine, 4)}, s[2] = {table(sine, 0), table(sine, 4)};
#pragma unroll
    for (int h = 0; h < HEADS; ++h) {
        if (head + h >= heads) break;
        store(place(h), Vec::of([&](int j) { return a[h][j] * c[j / 4][j % 4] - b[h][j] * s[j / 4][j % 4]; }));
        store(place(h) + pairs, Vec::of([&](int j) { return b[h][j] * c[j / 4][j % 4] + a[h][j] * s[j / 4][j % 4]; }));
    }
}
