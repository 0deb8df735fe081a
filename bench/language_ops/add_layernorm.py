"""A residual connection and a LayerNorm, which gives both the sum and its norm."""

import torch
from torch import Tensor


def op(x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return total, torch.layer_norm(total, weight.shape, weight, bias)


def get_inputs() -> list[Tensor]:
    return [torch.randn(shape).bfloat16() for shape in ((8192, 1536), (8192, 1536), 1536, 1536)]
