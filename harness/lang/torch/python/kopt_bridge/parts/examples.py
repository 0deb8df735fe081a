"""Describes a part's real arguments, so that others like them can be drawn."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Of a larger tensor, about so many elements are looked at.
SAMPLE = 1 << 22
# What is this far below zero is a mask's "never".
MASKED = -9000.0


def example(arguments: Sequence[Any]) -> dict[str, Any]:
    """As JSON: each argument's sizes, an expression that draws it, and its greatest magnitude."""
    described = [describe(each) if isinstance(each, Tensor) else (each, str(each), 0.0) for each in arguments]
    return dict(zip(("sizes", "draws", "peaks"), map(list, zip(*described, strict=True)), strict=True))


def describe(tensor: Tensor) -> tuple[list[int], str, float]:
    shape, dtype, flat = list(tensor.shape), tensor.dtype, tensor.detach().flatten()
    # An odd step meets every column.
    values = flat[:: len(flat) // SAMPLE | 1].double()
    if dtype == torch.bool:
        return shape, f"torch.rand({shape}) < {min(max(values.mean().item(), 0.5), 0.9):.3g}", 1.0
    if not dtype.is_floating_point:
        # A negative number among indices is a marker, such as the label that a loss ignores.
        is_index = dtype in (torch.int32, torch.int64)
        first, last = 0 if is_index else int(values.min()), max(int(values.max()), 0)
        return shape, f"torch.randint({first}, {last + 1}, {shape}, dtype={dtype})", float(last)
    values = values[values.isfinite() & (values > MASKED)]
    values = values if len(values) else values.new_zeros(1)
    least, most, mean = values.min().item(), values.max().item(), values.mean().item()
    # PyTorch draws no fp8.
    wide = "" if dtype.itemsize == 1 else f", dtype={dtype}"
    if least == most:
        low, high = sorted((least / 2, 1.5 * least)) if least else (-0.5, 0.5)
        kind, scale, offset = "rand", high - low, low
    elif least < 0:
        kind, scale, offset = "randn", values.std().item(), mean
    else:
        kind, scale, offset = "rand", min(most - least, 2 * (mean - least)), least
    draw = f"torch.{kind}({shape}{wide}) * {scale:.3g}" + f" + {offset:.3g}" * bool(offset)
    return shape, draw if wide else f"({draw}).to({dtype})", max(-least, most)
