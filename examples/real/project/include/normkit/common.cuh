#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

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
    std::string str() const { return std::to_string(rows) + " x " + std::to_string(cols); }
};

template <typename T> NORMKIT_HD float widen(T value) { return static_cast<float>(value); }

[[noreturn]] inline void fail(const char* call, cudaError_t status) {
    throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(status));
}

}  // namespace normkit
