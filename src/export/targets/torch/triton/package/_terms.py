"""The terms in which `_kernels.py` describes a Triton launch."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor
from triton.runtime import KernelInterface
from triton.tools.tensor_descriptor import TensorDescriptor

from ._spec import Unserved
from ._workload import NAME

TOO_NARROW = f"{NAME} cannot pass these sizes to its kernel, whose integers are too narrow"


class Launch(NamedTuple):
    kernel: KernelInterface
    grid: tuple[int, ...]
    arguments: tuple
    # Such as `num_warps`.
    options: dict[str, int]


class Fixed(int):
    """An argument that is compiled in, though its parameter is no `tl.constexpr`."""


def descriptor(base: Tensor, dims: list[int], strides: list[int], box: list[int]) -> TensorDescriptor:
    """As a `tensormap` line has them: from the innermost axis, which the strides, in bytes, leave out."""
    steps = [1, *(each // base.dtype.itemsize for each in strides)]
    if any(each % 16 for each in strides) or any(each < 1 for each in dims):
        raise Unserved(f"{NAME} cannot make a tensor descriptor for these sizes")
    return TensorDescriptor(base, dims[::-1], steps[::-1], [int(each) for each in reversed(box)])
