"""Makes the launches of `kernels.py` with Triton's own JIT and launcher, on the stand-in driver."""

import ctypes
import os

import kernels
import numpy
import triton
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton.tools.tensor_descriptor import TensorDescriptor

ARCH, N = int(os.environ["CUDA_STAND_IN_ARCH"]), 4096


class Driver(CudaDriver):
    """Without the questions that it would put to PyTorch."""

    def __init__(self):
        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = self.get_current_stream = lambda *_: 0
        self.get_device_capability = lambda _: divmod(ARCH, 10)


class Tensor:
    def __init__(self, dtype, count):
        self.dtype, self.address = numpy.dtype(dtype), ctypes.c_void_p()
        ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(4 * count))

    def data_ptr(self):
        return self.address.value


triton.runtime.driver.set_active(Driver())
triton.set_allocator(lambda size, *_: print(size) or Tensor("uint8", size))
x, y, halves = Tensor("float32", N), Tensor("float32", N), Tensor("float16", 256 * 128)
tiles, line = TensorDescriptor(halves, [256, 128], [128, 1], [64, 128]), TensorDescriptor(x, [N], [1], [64])
usual = {"num_warps": 8, "num_stages": 4}

kernels.copy_scalars[(4, 2, 3)](x, y, N, 1, 1 << 40, 0.5, 0.25, 7, 32, None, 1024, **usual)
few = usual | {"num_warps": 2, "launch_cooperative_grid": True}
kernels.copy_scalars[(1,)](x, y, N, 3, -16, 0.5, 0.25, 1, 1, x, 256, **few)
kernels.copy_mapped[(2,)](x, y, N, tiles, line, **usual | {"num_warps": 4})
kernels.copy_making_a_map[(3,)](x, y, N, halves, True, True, **usual | {"num_stages": 2})
if ARCH >= 90:
    kernels.copy_scalars[(5,)](x, y, N, 1, 3, 0.5, 0.25, 7, 32, None, 1024, num_ctas=2, **usual)
