// A group is read once, into the registers of a block. One that is too large is cut into chunks, which a cluster
// shares or, with none, which are read twice.
//
// Layout  x and y are (batch, channels, pixels), so a group is one stretch of memory. pixels is a multiple of 8.
// Idea    Means are kept relative to the group's first value, and squares are taken about the mean, so nothing cancels.
//         The second pass over chunks goes backwards, and so starts with what is still in L2.
// Bound   Memory, 4 * batch * channels * pixels bytes per call.
//
// kopt: tune SPLIT = 0, 1
// kopt: tune THREADS = 256, 512, 1024
// kopt: tune VECTORS = 5, 10, 2
// kopt: tune ONCE = 0, 1
// kopt: tune CLUSTERED = 0, 1 if ARCH >= 90
// kopt: let CHUNK = 8 * THREADS * VECTORS
// kopt: let SIZE = channels / groups * pixels
// kopt: require SPLIT ? SIZE > CHUNK : SIZE <= CHUNK && (2 * SIZE > CHUNK || CHUNK <= 10240)
// kopt: let CHUNKS = ceil_div(SIZE, CHUNK)
// kopt: require !CLUSTERED || (SPLIT && CHUNKS <= 8)
// kopt: scratch float moments[2 * batch * groups * CHUNKS]
// kopt: launch groupnorm<true, !SPLIT><<<dim3(CHUNKS, batch * groups), THREADS>>>(x, weight, bias, y, moments, SIZE, pixels, groups, eps) if !CLUSTERED
// kopt: launch groupnorm<false, true><<<dim3(CHUNKS, batch * groups), THREADS>>>(x, weight, bias, y, moments, SIZE, pixels, groups, eps) if SPLIT && !CLUSTERED
// kopt: launch groupnorm<true, true><<<dim3(CHUNKS, batch * groups), THREADS>>>(x, weight, bias, y, moments, SIZE, pixels, groups, eps) cluster(CHUNKS, 1, 1) if CLUSTERED
#include <kopt.cuh>

using Vec = kopt::Vec<__half>;

struct Moments {
    float mean, squares;
};

template <bool MEASURES, bool WRITES> __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
groupnorm(const __half* __restrict__ x, const __half* __restrict__ weight, const __half* __restrict__ bias,
          __half* __restrict__ y, Moments* moments, int size, int pixels, int groups, float eps) {
    const int chunk = MEASURES ? blockIdx.x : gridDim.x - 1 - blockIdx.x, group = MEASURES ? blockIdx.y : gridDim.y - 1 - blockIdx.y;
    const auto place = [&](int i) -> int { return chunk * CHUNK + 8 * (threadIdx.x + i * THREADS); };
    const auto count = [&](int of_chunk) -> float { return min(CHUNK, size - of_chunk * CHUNK); };
    x += size_t(group) * size, y += size_t(group) * size, moments += group * gridDim.x;
    const float origin = __half2float(x[0]);
    Vec v[VECTORS] = {};
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
        if (place(i) < size) v[i] = kopt::load16<ONCE && WRITES>(x + place(i));

    float sum = 0.0f, squares = 0.0f, mean;
    if (MEASURES) {
#pragma unroll
        for (int i = 0; i < 8 * VECTORS; ++i)
            if (place(i / 8) < size) sum += v[i / 8][i % 8] - origin;
        mean = kopt::block_reduce(sum) / count(chunk);
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) {
            if (place(i) >= size) break;
            v[i].repack();
#pragma unroll
            for (int j = 0; j < 8; ++j) squares += (v[i][j] - (origin + mean)) * (v[i][j] - (origin + mean));
        }
    } else {
        for (int i = threadIdx.x; i < gridDim.x; i += THREADS) sum += moments[i].mean * count(i);
        mean = kopt::block_reduce(sum) / size;
        for (int i = threadIdx.x; i < gridDim.x; i += THREADS)
            squares += moments[i].squares + (moments[i].mean - mean) * (moments[i].mean - mean) * count(i);
    }
    squares = kopt::block_reduce(squares);
    if (!WRITES) {
        if (threadIdx.x == 0) moments[chunk] = {mean, squares};
        return;
    }
#if CLUSTERED
    if (threadIdx.x == 0) moments[chunk] = {mean, squares};
    kopt::cluster_sync();
    const int lane = threadIdx.x % 8;
    const Moments part = lane < gridDim.x ? moments[lane] : Moments{};
    const float share = lane < gridDim.x ? count(lane) : 0.0f;
    mean = kopt::warp_reduce<8>(part.mean * share) / size;
    squares = kopt::warp_reduce<8>(part.squares + (part.mean - mean) * (part.mean - mean) * share);
#endif

    const float rstd = rsqrtf(squares / size + eps);
    const unsigned first_channel = group % groups * (size / pixels);
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        if (place(i) >= size) break;
        const unsigned channel = first_channel + unsigned(place(i)) / pixels;
        const float scale = rstd * __half2float(weight[channel]), shift = __half2float(bias[channel]) - mean * scale;
        v[i].repack();
        kopt::store16<ONCE>(y + place(i), Vec::of([&](int j) {
            const float value = (v[i][j] - origin) * scale + shift;
            return __fdividef(value, 1.0f + kopt::exp2_fast(-kopt::LOG2_E * value));
        }));
    }
}
