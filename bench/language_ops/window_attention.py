"""Causal attention in which each token sees the last 256."""

import torch
from torch import Tensor
from torch.nn import functional


def op(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    at = torch.arange(q.shape[2], device=q.device)
    behind = at[:, None] - at
    return functional.scaled_dot_product_attention(q, k, v, (behind >= 0) & (behind < 256))


def get_inputs() -> list[Tensor]:
    return [torch.randn(4, 16, 1024, 64).bfloat16() for _ in range(3)]
