// All four stages in one kernel, a tile at a time.
//
// Layout  image is (batch, in_h, in_w, 3) and out is (batch, 3, out_h, out_w). Any sizes.
// Idea    A block resizes and mixes 128 x TILE_H pixels, with a border of one, into shared memory, and
//         filters them from there. Nothing in between reaches global memory.
// Bound   Memory, in principle: one read of the image and one write of the result. On Hopper, the pipe to L1.
//
// kopt: tune TILE_H = 24, 16, 8
// kopt: tune THREADS = 256, 128
// kopt: tune RESIDENT = 1280, 1024, 1536
// kopt: tune ONCE = 1, 0
// kopt: tune AHEAD = 3, 1, 5
// kopt: require RESIDENT / THREADS * (TILE_H + 2) <= 140 || RESIDENT == 1024 && THREADS == 256
// kopt: launch preprocess<<<dim3(ceil_div(out_w, 128), ceil_div(out_h, TILE_H), batch), THREADS>>>(image, colour, taps, out, in_h, in_w, out_h, out_w)
#include <kopt.cuh>

constexpr int kRows = TILE_H + 2, kPitch = 132, kGroups = THREADS / 128;
constexpr float kMean = 114.75f;  // 0.45 * 255

// Source index and weight of the next one, for a destination index clamped to the picture.
__device__ __forceinline__ int source(int d, int out_n, int in_n, float scale, float& w) {
    const float s = fmaxf(fmaf(scale, (float)min(max(d, 0), out_n - 1) + 0.5f, -0.5f), 0.f);
    const int i = min((int)s, in_n - 1);
    w = s - (float)i;
    return i;
}

// WORDS: rows are 4-byte aligned, so two pixels come from two or three aligned words,
// each of which holds a byte that is needed and so lies inside the buffer.
template <bool WORDS>
struct Column {
    const unsigned char* p;
    int step;
    float w;
    __device__ __forceinline__ Column(const unsigned char* image, int ox, int out_w, int in_w, float scale) {
        int x = source(ox, out_w, in_w, scale, w);
        if (WORDS) {
            if (x == in_w - 1) { x--; w = 1.f; }
            p = image + ((x * 3) & ~3);
            step = ((x * 3) & 3) * 8;
        } else {
            p = image + x * 3;
            step = x < in_w - 1 ? 3 : 0;
        }
    }
    // The two pixels' six bytes, which start `step` bits in if WORDS.
    __device__ __forceinline__ uint3 fetch(unsigned offset) const {
        const unsigned char* b = p + offset;
        const unsigned* q = (const unsigned*)b;
        if (WORDS) return make_uint3(__ldg(q), __ldg(q + 1), step == 24 ? __ldg(q + 2) : 0u);
        return make_uint3(b[0] | b[1] << 8 | b[2] << 16 | (unsigned)b[step] << 24, b[step + 1] | b[step + 2] << 8, 0u);
    }
    __device__ __forceinline__ float3 across(uint3 bytes) const {
        const int shift = WORDS ? step : 0;
        const unsigned l = __funnelshift_r(bytes.x, bytes.y, shift), h = __funnelshift_r(bytes.y, bytes.z, shift);
        // 0x4700bb00 is the float 32768 + bb.
        auto at = [](unsigned word, int byte) { return __uint_as_float(__byte_perm(word, 0x47000000u, 0x7404 + 16 * byte)); };
        auto between = [&](float a, float b) { return fmaf(w, b - a, a - (32768.f + kMean)); };
        return make_float3(between(at(l, 0), at(l, 3)), between(at(l, 1), at(h, 0)), between(at(l, 2), at(h, 1)));
    }
    // ROWS pixels down the column. Each is fetched AHEAD rows early, since no load moves above a store by itself.
    template <int ROWS> __device__ __forceinline__ void pixels(const uint4* lines, const float (&mix)[9], float* to) const {
        uint3 upper[ROWS], lower[ROWS];
        float down[ROWS];
        bool known[ROWS];
        float3 a, b;
#pragma unroll
        for (int i = -AHEAD; i < ROWS; i++) {
            if (const int next = i + AHEAD; next < ROWS) {
                const uint4 line = lines[next];
                down[next] = __uint_as_float(line.z), known[next] = next > 0 && line.w;
                upper[next] = known[next] ? uint3{} : fetch(line.x);
                lower[next] = fetch(line.y);
            }
            if (i < 0) continue;
            a = known[i] ? b : across(upper[i]);
            b = across(lower[i]);
            const float v[3] = {fmaf(down[i], b.x - a.x, a.x), fmaf(down[i], b.y - a.y, a.y), fmaf(down[i], b.z - a.z, a.z)};
#pragma unroll
            for (int o = 0; o < 3; o++)
                to[(o * kRows + i) * kPitch] = fmaf(mix[o * 3 + 2], v[2], fmaf(mix[o * 3 + 1], v[1], mix[o * 3] * v[0]));
        }
    }
};

__global__ void __launch_bounds__(THREADS, RESIDENT / THREADS)
preprocess(const unsigned char* __restrict__ image, const float* __restrict__ colour, const float* __restrict__ taps,
                      float* __restrict__ out, int in_h, int in_w, int out_h, int out_w) {
    __shared__ float4 tile4[3 * kRows * kPitch / 4];
    __shared__ uint4 lines[kRows];  // two source rows' byte offsets, the second's weight, and whether the line above read the first
    float* tile = (float*)tile4;
    const int t = threadIdx.x, x0 = blockIdx.x * 128, y0 = blockIdx.y * TILE_H;
    const float sx = (float)in_w / (float)out_w, sy = (float)in_h / (float)out_h;
    const unsigned pitch = in_w * 3;
    image += (long long)blockIdx.z * in_h * pitch;

    {  // Asks L2 for the whole tile at once. Six lines a row cover a 1.5x reduction.
        float w;
        const int top = source(y0 - 1, out_h, in_h, sy, w), bottom = min(source(y0 + TILE_H, out_h, in_h, sy, w) + 1, in_h - 1);
        const int left = source(x0 - 1, out_w, in_w, sx, w) * 3, right = min(source(x0 + 128, out_w, in_w, sx, w) + 1, in_w - 1) * 3;
        if ((t & 7) < 6)
            for (int y = top + (t >> 3); y <= min(bottom, top + 2 * kRows); y += THREADS / 8)
                kopt::prefetch_l2(image + y * pitch + min(left + (t & 7) * 128, right));
    }
    if (t < kRows) {
        float w;
        const int above = source(y0 - 2 + t, out_h, in_h, sy, w), y = source(y0 - 1 + t, out_h, in_h, sy, w);
        lines[t] = make_uint4(y * pitch, min(y + 1, in_h - 1) * pitch, __float_as_uint(w), y == above + 1);
    }
    float mix[9];
#pragma unroll
    for (int i = 0; i < 9; i++) mix[i] = __ldg(colour + i) * (1.f / 57.375f);  // 0.225 * 255
    __syncthreads();

    // Tile column c is output column x0 - 1 + c.
    if ((in_w & 3) == 0 && ((unsigned long long)image & 3) == 0) {
        constexpr int kEach = kRows / kGroups;
        const int c = t & 127, first = (t >> 7) * kEach;
        Column<true>(image, x0 - 1 + c, out_w, in_w, sx).pixels<kEach>(lines + first, mix, tile + first * kPitch + c);
        if (t < 2 * kRows) {
            const int extra = 128 + (t & 1);
            Column<true>(image, x0 - 1 + extra, out_w, in_w, sx).pixels<1>(lines + (t >> 1), mix, tile + (t >> 1) * kPitch + extra);
        }
    } else {
#pragma unroll 1
        for (int i = t; i < kRows * 130; i += THREADS) {
            const int r = i / 130, c = i % 130;
            Column<false>(image, x0 - 1 + c, out_w, in_w, sx).pixels<1>(lines + r, mix, tile + r * kPitch + c);
        }
    }
    __syncthreads();

    // A thread filters 4 columns of kDown rows, in each channel.
    constexpr int kDown = TILE_H / (THREADS / 32);
    const int c = (t & 31) * 4, r0 = (t >> 5) * kDown, ox = x0 + c;
    if (ox >= out_w) return;
    const bool vector = (out_w & 3) == 0 && ((unsigned long long)out & 15) == 0;
#pragma unroll
    for (int ch = 0; ch < 3; ch++) {
        float k[9], acc[kDown][4] = {};
#pragma unroll
        for (int i = 0; i < 9; i++) k[i] = __ldg(taps + ch * 9 + i);
#pragma unroll
        for (int r = 0; r < kDown + 2; r++) {
            const float* p = tile + (ch * kRows + r0 + r) * kPitch + c;
            const float4 a = *(const float4*)p;
            const float2 b = *(const float2*)(p + 4);
            const float v[6] = {a.x, a.y, a.z, a.w, b.x, b.y};
#pragma unroll
            for (int ky = 0; ky < 3; ky++)
                if (r - ky >= 0 && r - ky < kDown) {
#pragma unroll
                    for (int i = 0; i < 12; i++) acc[r - ky][i & 3] = fmaf(k[ky * 3 + (i >> 2)], v[(i & 3) + (i >> 2)], acc[r - ky][i & 3]);
                }
        }
        float* to = out + (((long long)blockIdx.z * 3 + ch) * out_h + y0 + r0) * out_w + ox;
#pragma unroll
        for (int r = 0; r < kDown; r++, to += out_w)
            if (y0 + r0 + r < out_h) {
                if (vector) {
                    const float4 v = make_float4(acc[r][0], acc[r][1], acc[r][2], acc[r][3]);
                    if (ONCE) __stcs((float4*)to, v); else *(float4*)to = v;
                } else {
#pragma unroll
                    for (int i = 0; i < 4; i++)
                        if (ox + i < out_w) to[i] = acc[r][i];
                }
            }
    }
}
