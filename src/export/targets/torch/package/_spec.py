"""The terms in which `_workload.py` and `_kernels.py` describe the operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Optional, Union

import torch

# What the caller gives, in the signature's order.
Tensors = Sequence[torch.Tensor]
Scalars = Sequence[Union[int, float]]
# The integers that shapes and launches depend on.
Sizes = Sequence[int]
# A shape, and the strides unless it is contiguous.
Layout = tuple[Sequence[int], Optional[Sequence[int]]]

# The launches that repack constant inputs, those of the forward pass, and those of the backward pass.
PREPARE, RUN, BACKWARD = 1, 2, 4
# Scratch that the forward pass leaves for the backward pass.
SAVED = RUN | BACKWARD


class Unserved(ValueError):
    """The kernel cannot make this call, and nothing was launched."""


class Operand(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: str
    layout: str
    align: int


class Scratch(NamedTuple):
    bytes: int
    is_zeroed: bool
    phases: int
    dtype: torch.dtype = torch.uint8


class TensorMap(NamedTuple):
    element: int
    buffer: int
    dims: list[int]
    strides: list[int]
    box: list[int]
    swizzle: int


class Step(NamedTuple):
    phase: int
    symbol: str
    # The grid, the block, the dynamic shared memory and the cluster.
    geometry: list[int]
    is_cooperative: bool
    # How `struct` packs the values, which come from the buffers' addresses and the scalars.
    format: str
    values: Callable[..., tuple]
    # For each parameter, its offset in what is packed, or else its tensor map.
    parameters: list[int | TensorMap]


class Layouts(NamedTuple):
    given: list[Layout]
    made: list[Layout]
    incoming: list[Layout]
    outgoing: list[Layout]
