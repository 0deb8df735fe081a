#ifndef NORMKIT_CLIP
#define NORMKIT_CLIP 1
#endif
#ifndef NORMKIT_UNROLL
#define NORMKIT_UNROLL 2
#endif
// normkit's fused residual and layer normalization, with its launcher and a small driver.
//
//   nvcc -std=c++17 -Iinclude -DNORMKIT_CLIP -DNORMKIT_UNROLL=2 src/row_norm.cu
//

#include <cstdio>
// host: #include <random>
// host: #include <vector>

// common.cuh begins
#ifndef KOPT_ONCE_9aff6f39
#define KOPT_ONCE_9aff6f39

#include <cuda_fp16.h>
#include <cuda_runtime.h>

// host: #include <stdexcept>
// host: #include <string>

#define NORMKIT_HD __host__ __device__ __forceinline__

#define NORMKIT_CHECK(call)                                      \
    do {                                                         \
        const cudaError_t status = (call);                       \
        if (status != cudaSuccess) normkit::fail(#call, status); \
    } while (false)

namespace normkit {

struct Shape {
    int rows;
    int cols;

    NORMKIT_HD size_t offset(int row) const { return size_t(row) * cols; }
// host:     std::string str() const { return std::to_string(rows) + " x " + std::to_string(cols); }
};

template <typename T> NORMKIT_HD float widen(T value) { return static_cast<float>(value); }

// host: [[noreturn]] inline void fail(const char* call, cudaError_t status) {
// host:     throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(status));
// host: }

}  // namespace normkit
#endif
// common.cuh ends
// reduce.cuh begins
#ifndef NORMKIT_REDUCE_CUH
#define NORMKIT_REDUCE_CUH


namespace normkit {

// Every thread of the block gets the sum.
template <int kBlock> __device__ float block_sum(float value) {
    __shared__ float parts[kBlock];
    __syncthreads();
    parts[threadIdx.x] = value;
    __syncthreads();
    for (int width = kBlock / 2; width > 0; width /= 2) {
        if (threadIdx.x < width) parts[threadIdx.x] += parts[threadIdx.x + width];
        __syncthreads();
    }
    return parts[0];
}

}  // namespace normkit

#endif
// reduce.cuh ends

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

// host: static long launches = 0;

// host: template <typename T> void launch_row_norm(const RowNormParams<T>& params, cudaStream_t stream = nullptr) {
// host:     if (params.shape.cols < 8 || params.shape.cols > 8192) {
// host:         throw std::invalid_argument("row_norm cannot take the shape " + params.shape.str());
// host:     }
// host:     if (params.shape.rows == 0) return;
// host:     constexpr int kBlock = 128;
// host:     row_norm<T, kBlock><<<params.shape.rows, kBlock, 0, stream>>>(params);
// host:     NORMKIT_CHECK(cudaGetLastError());
// host:     ++launches;
// host: }

// host: template void launch_row_norm<float>(const RowNormParams<float>&, cudaStream_t);
// host: template void launch_row_norm<__half>(const RowNormParams<__half>&, cudaStream_t);

// host: class DeviceArray {
// host: public:
// host:     explicit DeviceArray(const std::vector<float>& values) : count_(values.size()) {
// host:         NORMKIT_CHECK(cudaMalloc(&data_, bytes()));
// host:         NORMKIT_CHECK(cudaMemcpy(data_, values.data(), bytes(), cudaMemcpyHostToDevice));
// host:     }
// host:     DeviceArray(const DeviceArray&) = delete;
// host:     ~DeviceArray() { cudaFree(data_); }
// host:
// host:     float* data() const { return data_; }
// host:
// host:     std::vector<float> download() const {
// host:         std::vector<float> values(count_);
// host:         NORMKIT_CHECK(cudaMemcpy(values.data(), data_, bytes(), cudaMemcpyDeviceToHost));
// host:         return values;
// host:     }
// host:
// host: private:
// host:     size_t bytes() const { return count_ * sizeof(float); }
// host:
// host:     float* data_ = nullptr;
// host:     size_t count_;
// host: };

}  // namespace normkit

namespace {

// host: std::mt19937 generator(7);

// host: std::vector<float> draw(size_t count, float mean, float deviation) {
// host:     std::normal_distribution<float> normal(mean, deviation);
// host:     std::vector<float> values(count);
// host:     for (float& value : values) value = normal(generator);
// host:     return values;
// host: }

}  // namespace

// host: int main() {
// host:     using normkit::DeviceArray;
// host:     const normkit::Shape shape{8192, 2048};
// host:     const size_t count = shape.offset(shape.rows);
// host:     const DeviceArray x(draw(count, 0, 1)), residual(draw(count, 0, 1)), y(draw(count, 0, 1));
// host:     const DeviceArray gain(draw(shape.cols, 1, 0.2f)), bias(draw(shape.cols, 0, 0.1f));
// host:
// host:     normkit::RowNormParams<float> params{};
// host:     params.x = x.data();
// host:     params.residual = residual.data();
// host:     params.gain = gain.data();
// host:     params.bias = bias.data();
// host:     params.y = y.data();
// host:     params.shape = shape;
// host:     params.epsilon = 1e-5f;
// host:     params.limit = 3.0f;
// host:     normkit::launch_row_norm(params);
// host:
// host:     const std::vector<float> result = y.download();
// host:     std::printf("%s in %ld launch: y[0] = %f\n", shape.str().c_str(), normkit::launches, result[0]);
// host:     return 0;
// host: }

// kopt: launch normkit::row_norm<float, 128><<<rows, 128>>>({x, residual, gain, bias, y, rows, cols, epsilon, limit})
