"""A running sum along each row."""

import torch
from torch import Tensor


def op(x: Tensor) -> Tensor:
    return x.cumsum(1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(2048, 8192)]
