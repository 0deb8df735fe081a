// A convolution, bias, residual and ReLU as one implicit product, by wgmma. For Hopper.
//
// Layout  x is (batch, height, width, inputs), and weight is (outputs, size, size, inputs). Channels are multiples of 8.
// Idea    Output pixels are the rows of a product, and its k runs over taps and channels. A patch is gathered as it is loaded.
//         A 1 x 1 kernel with no stride needs no gathering, so TMA loads its input too.
// Bound   Tensor cores, or memory where the kernel is 1 x 1 and the channels are few.
//
// kopt: require ARCH == 90
// kopt: tune COLS = 128, 64, 256
// kopt: tune TURNS = 1, 0
// kopt: tune ROWS = 128, 256, 64
// kopt: tune PARTS = 1, 3
// kopt: require ROWS * COLS <= (TURNS ? 16384 : 32768) && (TURNS || ROWS > 64)
// kopt: require (COLS == 64 || COLS < 2 * outputs) && (PARTS == 1 || batch * height * width < 4096)
// kopt: pick COLS = 64 if outputs <= 64
// kopt: let STAGES = 1792 / (ROWS + COLS)
// kopt: let BLOCKS = SM_COUNT
// kopt: let down = ceil_div(height, stride)
// kopt: let across = ceil_div(width, stride)
// kopt: let pixels = batch * down * across
// kopt: let plain = size == 1 && stride == 1
// kopt: scratch float partials[PARTS > 1 ? 2 * BLOCKS * ROWS * COLS : 0]
// kopt: scratch unsigned counters[PARTS > 1 ? 8 * BLOCKS : 0] zeroed
// kopt: tensormap a = x dims(inputs, batch * height * width) strides(2 * inputs) box(64, 64) swizzle(128)
// kopt: tensormap b = weight dims(size * size * inputs, outputs) strides(2 * size * size * inputs) box(64, 64) swizzle(128)
// kopt: launch conv<true><<<BLOCKS, 384, 1792 * 128>>>(a, b, x, bias, residual, y, partials, counters, batch, height, width, inputs, outputs, size, stride, down, across) if plain
// kopt: launch conv<false><<<BLOCKS, 384, 1792 * 128>>>(a, b, x, bias, residual, y, partials, counters, batch, height, width, inputs, outputs, size, stride, down, across) if !plain
#include <kopt.cuh>

using namespace kopt::products;
using Eight = kopt::Vec<__half>;
struct Added { Eight bias, residual; };

template <bool PLAIN> __global__ void __launch_bounds__(384, 1)
conv(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, const __half* __restrict__ x, const __half* __restrict__ bias,
     const __half* __restrict__ residual, __half* __restrict__ y, float* partials, unsigned* counters,
     int batch, int height, int width, int inputs, int outputs, int size, int stride, int down, int across) {
    extern __shared__ __align__(1024) char tiles[];
    const Convolution<2> shape{batch, inputs, outputs, 1, {{height, down, size, stride, size / 2}, {width, across, size, stride, size / 2}}};
    const auto input = [&] {
        if constexpr (PLAIN) return mapped(a);
        else return patches(shape, x);
    };
    Hopper<__half, ROWS, COLS, STAGES, TURNS>::run(
        tiles, shape.work({PARTS, partials, counters}), input(), mapped(b),
        [=](Place at, const float (&sums)[8], const Added& added) {
            kopt::store16(y + at.row * outputs + at.col, Eight::of([&](int i) {
                const float sum = sums[i] + added.bias[i] + added.residual[i];
                return sum < 0.0f ? 0.0f : sum;  // Unlike fmaxf, this keeps a NaN.
            }));
        },
        [=](Place at) { return Added{kopt::load16(bias + at.col), kopt::load16(residual + at.row * outputs + at.col)}; });
}
