"""Defines operators in this package's namespace of `torch.ops`."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ._spec import Scalars
from ._workload import SCALARS

NAMESPACE = __package__.replace(".", "_")
# torch.compile's caches know an operator by its name alone, and another export may save other tensors.
VERSION = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
# A graph would freeze a float that the host reads from a tensor.
UNSAFE_IN_GRAPHS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

library = torch.library.Library(NAMESPACE, "DEF")

Operator = torch._ops.OpOverload


def define(name: str, schema: str, run: Callable, fake: Callable, floats: str = "float") -> Operator:
    """`schema` has `{}` for the scalars, in which a float has the type `floats`."""
    scalars = "".join(f", {floats if is_float else 'SymInt'} {scalar}" for scalar, is_float in SCALARS)
    library.define(name + schema.format(scalars), tags=UNSAFE_IN_GRAPHS if floats == "Tensor" else [])
    operator = getattr(getattr(torch.ops, NAMESPACE), name).default
    library.impl(operator, run, "CUDA")
    library.impl(operator, run, "CPU")
    torch.library.register_fake(operator, fake, lib=library)
    return operator


def define_both(name: str, schema: str, run: Callable, fake: Callable) -> tuple[Operator, Operator]:
    """With floats, and with CPU tensors for them, since torch.compile compiles anew for a float's value."""
    fixed = define(f"{name}_{VERSION}", schema, run, fake)
    return fixed, define(f"{name}_varying_{VERSION}", schema, run, fake, "Tensor")


def have_tensors(scalars: Scalars) -> bool:
    return any(isinstance(each, Tensor) for each in scalars)


def numbers(scalars: Scalars) -> list[float]:
    return [each.item() if isinstance(each, Tensor) else each for each in scalars]
