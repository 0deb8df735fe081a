// Fused residual add, layer norm and clip. A block takes a few rows in turn. Each is read once,
// into registers, and gain and bias stay in registers from row to row.
//
// kopt: let ALIGNED = cols % 4 == 0
// kopt: let PER_BLOCK = min(8, max(1, rows / 128))
// kopt: let BLOCKS = ceil_div(rows, PER_BLOCK)
// kopt: launch norm_rows<32, 2, 4><<<BLOCKS, 32>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && cols <= 256
// kopt: launch norm_rows<96, 2, 4><<<BLOCKS, 96>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && cols > 256 && cols <= 768
// kopt: launch norm_rows<128, 4, 4><<<BLOCKS, 128>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && cols > 768 && cols <= 2048
// kopt: launch norm_rows<512, 4, 4><<<BLOCKS, 512>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if ALIGNED && cols > 2048
// kopt: launch norm_rows<32, 8, 1><<<BLOCKS, 32>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if !ALIGNED && cols <= 256
// kopt: launch norm_rows<256, 8, 1><<<BLOCKS, 256>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if !ALIGNED && cols > 256 && cols <= 2048
// kopt: launch norm_rows<512, 16, 1><<<BLOCKS, 512>>>(x, residual, gain, bias, y, rows, cols, epsilon, limit) if !ALIGNED && cols > 2048
#include <kopt.cuh>

template <int WIDTH> __device__ __forceinline__ void load_piece(float (&to)[WIDTH], const float* from) {
    if constexpr (WIDTH == 4) {
        const kopt::Vec<float> v = kopt::load16(from);
#pragma unroll
        for (int j = 0; j < 4; ++j) to[j] = v[j];
    } else {
        to[0] = *from;
    }
}

template <int THREADS> __device__ __forceinline__ float across_row(float v) {
    if constexpr (THREADS == 32) {
        return kopt::warp_reduce(v);
    } else {
        return kopt::block_reduce(v);
    }
}

template <int THREADS, int PIECES, int WIDTH>
__global__ void __launch_bounds__(THREADS)
norm_rows(const float* __restrict__ x, const float* __restrict__ residual, const float* __restrict__ gain,
          const float* __restrict__ bias, float* __restrict__ y, int rows, int cols, float epsilon, float limit) {
    const auto column = [](int i) -> int { return WIDTH * (threadIdx.x + i * THREADS); };

    float g[PIECES][WIDTH] = {}, b[PIECES][WIDTH] = {};
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
        if (column(i) < cols) {
            load_piece<WIDTH>(g[i], gain + column(i));
            load_piece<WIDTH>(b[i], bias + column(i));
        }
    }

    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        const size_t start = size_t(row) * cols;
        float v[PIECES][WIDTH] = {}, r[PIECES][WIDTH] = {};
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                load_piece<WIDTH>(v[i], x + start + column(i));
                load_piece<WIDTH>(r[i], residual + start + column(i));
            }
        }

        float sum = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) {
                v[i][j] += r[i][j];
                sum += v[i][j];
            }
        }
        const float mean = across_row<THREADS>(sum) / cols;

        float squares = 0.0f;
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
#pragma unroll
                for (int j = 0; j < WIDTH; ++j) {
                    v[i][j] -= mean;
                    squares += v[i][j] * v[i][j];
                }
            }
        }
        const float scale = 1.0f / sqrtf(across_row<THREADS>(squares) / cols + epsilon);

#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            if (column(i) < cols) {
                const auto result = [&](int j) {
                    return fminf(fmaxf(v[i][j] * scale * g[i][j] + b[i][j], -limit), limit);
                };
                if constexpr (WIDTH == 4) {
                    kopt::store16<false>(y + start + column(i), kopt::Vec<float>::of(result));
                } else {
                    y[start + column(i)] = result(0);
                }
            }
        }
    }
}
