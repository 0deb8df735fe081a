"""A linear layer with a bias and GELU."""

import torch
from torch import Tensor
from torch.nn import functional


def op(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(functional.linear(x, weight, bias), approximate="tanh")


def get_inputs() -> list[Tensor]:
    return [
        each.bfloat16() for each in (torch.randn(4096, 1024), torch.randn(4096, 1024) / 32, torch.randn(4096))
    ]
