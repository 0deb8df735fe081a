// A stand-in for CUDA's runtime, with which g++ builds a C++ export and runs its kernels on the host.
// Its card has one SM, and its code was compiled for sm_75.
#include <cuda_runtime.h>

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "grid.h"

template <class... P, class... A> cudaError_t run_on_host(const cudaLaunchConfig_t* config, void (*kernel)(P...), A... arguments) {
    gridDim.x = config->gridDim.x, blockDim.x = config->blockDim.x;
    each_thread([&] { kernel(arguments...); });
    return cudaSuccess;
}

#define cudaLaunchKernelEx run_on_host
#define cudaMalloc(to, bytes) (*(to) = std::aligned_alloc(256, (bytes) / 256 * 256 + 256), cudaSuccess)
#define cudaMallocAsync(to, bytes, stream) cudaMalloc(to, bytes)
#define cudaFree std::free
#define cudaFreeAsync(address, stream) std::free(address)
#define cudaMemcpy(to, from, bytes, kind) (std::memcpy(to, from, bytes), cudaSuccess)
#define cudaMemsetAsync(to, byte, bytes, stream) (std::memset(to, byte, bytes), cudaSuccess)
#define cudaGetDriverEntryPointByVersion(name, found, ...) (*(found) = dlsym(dlopen("libcuda.so", RTLD_NOW), name))
#define cudaSetDevice(device) cudaSuccess
#define cudaGetDevice(device) cudaSuccess
#define cudaDeviceGetAttribute(value, attribute, device) (*(value) = 1, cudaSuccess)
#define cudaFuncGetAttributes(known, kernel) ((known)->ptxVersion = 75, cudaSuccess)
#define cudaFuncSetAttribute(...) cudaSuccess
#define cudaGetErrorString(status) "a call failed"
#define cudaDeviceSynchronize() cudaSuccess
#define cudaEventCreate(event) cudaSuccess
#define cudaEventRecord(event) void()
#define cudaEventElapsedTime(...) cudaSuccess
