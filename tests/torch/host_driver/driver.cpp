// A stand-in for libcuda that runs kernels on the host. The file `KERNELS` defines them, and lists them in `EACH_KERNEL`.
// It lets a test see what an export passes to the driver. Device memory is host memory.
#include <cuda.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#define __global__
#define __device__
#include "grid.h"
#include KERNELS

template <class P> static P load(const void* from) {
    P value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class... P> static void run(void (*kernel)(P...), void** arguments) {
    [&]<size_t... I>(std::index_sequence<I...>) {
        each_thread([&] { kernel(load<P>(arguments[I])...); });
    }(std::index_sequence_for<P...>());
}

#define CALL(signature, ...) CUresult signature { __VA_ARGS__; return CUDA_SUCCESS; }

// Each launch is logged on stderr.
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
    const std::string name = reinterpret_cast<const char*>(function);
    gridDim.x = config->gridDimX, blockDim.x = config->blockDimX, sharedBytes = config->sharedMemBytes;
#define KERNEL(kernel) if (name == #kernel) run(kernel, arguments); else
    EACH_KERNEL return CUDA_ERROR_NOT_FOUND;
    std::fprintf(stderr, "launched %s\n", name.c_str());
    return CUDA_SUCCESS;
}

static CUcontext const context = reinterpret_cast<CUcontext>(1);

// The card is an sm_80 with one SM.
static int attribute(CUdevice_attribute name) {
    return name == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : name != CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
}

CALL(cuInit(unsigned))
CALL(cuDeviceGet(CUdevice* device, int), *device = 0)
CALL(cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice), *value = attribute(name))
CALL(cuDevicePrimaryCtxRetain(CUcontext* found, CUdevice), *found = context)
CALL(cuDevicePrimaryCtxRelease(CUdevice))
CALL(cuCtxGetCurrent(CUcontext* found), *found = context)
CALL(cuCtxPushCurrent(CUcontext))
CALL(cuCtxPopCurrent(CUcontext*))
CALL(cuCtxSynchronize())
CALL(cuStreamSynchronize(CUstream))
CALL(cuStreamWaitEvent(CUstream, CUevent, unsigned))
CALL(cuEventCreate(CUevent*, unsigned))
CALL(cuEventRecord(CUevent, CUstream))
CALL(cuEventDestroy(CUevent))
CALL(cuModuleLoadData(CUmodule*, const void*))
CALL(cuModuleUnload(CUmodule))
CALL(cuModuleGetFunction(CUfunction* function, CUmodule, const char* name), *function = reinterpret_cast<CUfunction>(strdup(name)))
CALL(cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction), *value = 0)
CALL(cuFuncSetAttribute(CUfunction, CUfunction_attribute, int))
CALL(cuLibraryLoadData(CUlibrary* found, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*, void**, unsigned),
     if (std::memcmp(image, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE; *found = CUlibrary(image))
CALL(cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char* name), *kernel = CUkernel(name))
CALL(cuKernelGetFunction(CUfunction* function, CUkernel kernel), *function = CUfunction(kernel))
// A map of two dimensions holds its address, its extents, its stride, its box and its swizzle.
CALL(cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void* address, const cuuint64_t* dims, const cuuint64_t* strides,
                            const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                            CUtensorMapFloatOOBfill), *map = {{cuuint64_t(address), dims[0], dims[1], strides[0], box[0], box[1], swizzle}})
CALL(cuMemAllocAsync(CUdeviceptr* to, size_t bytes, CUstream), *to = CUdeviceptr(std::memset(std::malloc(bytes), 0x7F, bytes)))
CALL(cuMemFreeAsync(CUdeviceptr address, CUstream), std::free((void*)address))
CALL(cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream), std::memset((void*)to, byte, bytes))
CALL(cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream), std::memcpy((void*)to, from, bytes))
CALL(cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream), std::memcpy(to, (void*)from, bytes))
CALL(cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream), std::memcpy((void*)to, (void*)from, bytes))
