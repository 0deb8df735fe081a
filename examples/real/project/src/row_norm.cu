// normkit's fused residual and layer normalization, with its launcher and a small driver.
//
//   nvcc -std=c++17 -Iinclude -DNORMKIT_CLIP -DNORMKIT_UNROLL=2 src/row_norm.cu
//
// With a model, the next line is not needed: it is written from the launcher below.
// kopt: launch normkit::row_norm<float, 128><<<rows, 128>>>({x, residual, gain, bias, y, {rows, cols}, epsilon, limit})

#include <cstdio>
#include <random>
#include <vector>

#include <normkit/common.cuh>
#include <normkit/reduce.cuh>

#ifndef NORMKIT_UNROLL
#error "the build must define NORMKIT_UNROLL"
#endif

namespace normkit {

template <typename T> struct RowNormParams {
    const T* x;
    const T* residual;
    const T* gain;
    const T* bias;
    T* y;
    Shape shape;
    float epsilon;
    // Results are clipped to [-limit, limit], in builds with NORMKIT_CLIP.
    float limit;
};

namespace detail {

constexpr int kUnroll = NORMKIT_UNROLL;

template <typename T> __device__ __forceinline__ float input(const RowNormParams<T>& p, size_t at) {
    return widen(p.x[at]) + widen(p.residual[at]);
}

NORMKIT_HD float finish(float value, float limit) {
#ifdef NORMKIT_CLIP
    return fminf(fmaxf(value, -limit), limit);
#else
    return value;
#endif
}

}  // namespace detail

// One block for each row, in three passes. The variance is taken about the mean, so that it cannot cancel.
template <typename T, int kBlock> __global__ void __launch_bounds__(kBlock) row_norm(RowNormParams<T> p) {
    const size_t start = p.shape.offset(blockIdx.x);
    const int cols = p.shape.cols;

    float sum = 0.0f;
#pragma unroll detail::kUnroll
    for (int c = threadIdx.x; c < cols; c += kBlock) {
        sum += detail::input(p, start + c);
    }
    const float mean = block_sum<kBlock>(sum) / cols;

    float squares = 0.0f;
#pragma unroll detail::kUnroll
    for (int c = threadIdx.x; c < cols; c += kBlock) {
        const float centred = detail::input(p, start + c) - mean;
        squares += centred * centred;
    }
    const float scale = 1.0f / sqrtf(block_sum<kBlock>(squares) / cols + p.epsilon);

    for (int c = threadIdx.x; c < cols; c += kBlock) {
        const float normal = (detail::input(p, start + c) - mean) * scale;
        p.y[start + c] = T(detail::finish(normal * widen(p.gain[c]) + widen(p.bias[c]), p.limit));
    }
}

static long launches = 0;

template <typename T> void launch_row_norm(const RowNormParams<T>& params, cudaStream_t stream = nullptr) {
    if (params.shape.cols < 8 || params.shape.cols > 8192) {
        throw std::invalid_argument("row_norm cannot take the shape " + params.shape.str());
    }
    if (params.shape.rows == 0) return;
    constexpr int kBlock = 128;
    row_norm<T, kBlock><<<params.shape.rows, kBlock, 0, stream>>>(params);
    NORMKIT_CHECK(cudaGetLastError());
    ++launches;
}

template void launch_row_norm<float>(const RowNormParams<float>&, cudaStream_t);
template void launch_row_norm<__half>(const RowNormParams<__half>&, cudaStream_t);

class DeviceArray {
public:
    explicit DeviceArray(const std::vector<float>& values) : count_(values.size()) {
        NORMKIT_CHECK(cudaMalloc(&data_, bytes()));
        NORMKIT_CHECK(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice));
    }
    DeviceArray(const DeviceArray&) = delete;
    ~DeviceArray() { cudaFree(data_); }

    float* data() const { return data_; }

    std::vector<float> download() const {
        std::vector<float> values(count_);
        NORMKIT_CHECK(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost));
        return values;
    }

private:
    size_t bytes() const { return count_ * sizeof(float); }

    float* data_ = nullptr;
    size_t count_;
};

}  // namespace normkit

namespace {

std::mt19937 generator(7);

std::vector<float> draw(size_t count, float mean, float deviation) {
    std::normal_distribution<float> normal(mean, deviation);
    std::vector<float> values(count);
    for (float& value : values) value = normal(generator);
    return values;
}

}  // namespace

int main() {
    using normkit::DeviceArray;
    const normkit::Shape shape{8192, 2048};
    const size_t count = shape.offset(shape.rows);
    const DeviceArray x(draw(count, 0, 1)), residual(draw(count, 0, 1)), y(draw(count, 0, 1));
    const DeviceArray gain(draw(shape.cols, 1, 0.2f)), bias(draw(shape.cols, 0, 0.1f));

    normkit::RowNormParams<float> params{};
    params.x = x.data();
    params.residual = residual.data();
    params.gain = gain.data();
    params.bias = bias.data();
    params.y = y.data();
    params.shape = shape;
    params.epsilon = 1e-5f;
    params.limit = 3.0f;
    normkit::launch_row_norm(params);

    const std::vector<float> result = y.download();
    std::printf("%s in %ld launch: y[0] = %f\n", shape.str().c_str(), normkit::launches, result[0]);
    return 0;
}
