"""A causal depthwise convolution of width 4 with SiLU, as in a state-space model."""

import torch
from torch import Tensor
from torch.nn import functional


def op(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(functional.conv1d(functional.pad(x, (3, 0)), weight, bias, groups=x.shape[1]))


def get_inputs() -> list[Tensor]:
    return [
        each.bfloat16()
        for each in (torch.randn(8, 1024, 2048), torch.randn(1024, 1, 4) / 2, torch.randn(1024))
    ]
