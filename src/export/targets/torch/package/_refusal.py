"""Finds why the kernel cannot stand in for a call. torch.compile traces this, so no reason holds a size."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from . import _driver, _kernels, _workload
from ._known import REAL
from ._layout import is_laid_out, overlap
from ._operator import has_tangent
from ._sizing import PAIRS
from ._spec import Layouts, Scalars, Tensors
from ._workload import CHANGED, GIVEN, OUTGOING_OF, PROMISED

# So few elements are copied in less time than a launch takes.
FEW = 1 << 16


def of_kinds(tensors: Tensors) -> str | None:
    if torch._C._are_functorch_transforms_active() or torch.jit.is_tracing() or has_tangent(tensors):
        return "the kernel does not work under torch.func, torch.jit.trace or forward-mode differentiation"
    for tensor, operand, rank in zip(tensors, GIVEN, _workload.RANKS):
        is_ordinary = type(tensor) in (*REAL, FakeTensor, FunctionalTensor)
        if not is_ordinary or tensor.layout != torch.strided or tensor.is_nested:
            return f"`{operand.name}` is sparse, nested or of a subclass"
        if tensor.device.type != _driver.DEVICE or tensor.device != tensors[0].device:
            return f"`{operand.name}` is on {tensor.device}, and the kernel needs all on one CUDA device"
        if tensor.dtype != operand.dtype:
            return f"`{operand.name}` is {tensor.dtype}, and the kernel takes {operand.dtype}"
        if tensor.dim() != rank:
            return f"`{operand.name}` does not have the shape {operand.shape}"
    return None


@torch.compiler.assume_constant_result
def of_card(device: int) -> str | None:
    return _driver.objection(device)


def of_gradients(tensors: Tensors) -> str | None:
    for at, tensor in enumerate(tensors):
        if torch.is_grad_enabled() and tensor.requires_grad and at not in OUTGOING_OF:
            return f"`{GIVEN[at].name}` requires a gradient that the kernel lacks; try torch.no_grad()"
    return None


def is_worth_copying(tensor: Tensor, layouts: Layouts) -> bool:
    """A copy is one pass over it, which costs less than the reference if the call writes as much."""
    written = [*layouts.made, *layouts.outgoing, *(layouts.given[at] for at in CHANGED)]
    return tensor.numel() <= FEW or any(tensor.numel() <= math.prod(shape) for shape, _ in written)


def of_memory(tensors: Tensors, layouts: Layouts) -> str | None:
    for at, (tensor, layout) in enumerate(zip(tensors, layouts.given)):
        if not is_laid_out(tensor, layout) and (at in CHANGED or not is_worth_copying(tensor, layouts)):
            return f"`{GIVEN[at].name}` is not {GIVEN[at].layout}"
    has_addresses = not torch.compiler.is_dynamo_compiling() and all(type(each) in REAL for each in tensors)
    for at in CHANGED:
        if has_addresses and tensors[at].data_ptr() % GIVEN[at].align:
            return f"`{GIVEN[at].name}` is not aligned to {GIVEN[at].align} bytes"
    for one, other in PAIRS:
        if tensors[one] is tensors[other] or (has_addresses and overlap(tensors[one], tensors[other])):
            return f"`{GIVEN[other].name}` overlaps `{GIVEN[one].name}`, which is changed"
    return None


def refusal(tensors: Tensors, scalars: Scalars) -> str | None:
    if reason := of_kinds(tensors) or of_card(tensors[0].device.index) or of_gradients(tensors):
        return reason
    sizes = _workload.sizes(tensors, scalars)
    layouts = _workload.layouts(sizes)
    for tensor, operand, (shape, _) in zip(tensors, GIVEN, layouts.given):
        if tensor.shape != shape:
            return f"`{operand.name}` does not have the shape {operand.shape}"
    if _workload.is_empty(sizes):
        return None
    if not _workload.is_promised(sizes, scalars):
        return f"the kernel was made for {PROMISED}"
    if not _kernels.serves(sizes):
        return "there is no kernel for these sizes"
    return of_memory(tensors, layouts)
