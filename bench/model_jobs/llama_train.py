"""The loss of 4 × 2048 tokens, to be profiled with --train."""

import torch
from llama import VOCABULARY, llama
from torch import Tensor, nn


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.llama = llama()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.llama(tokens, labels=tokens, use_cache=False).loss


def get_inputs() -> list[Tensor]:
    return [torch.randint(VOCABULARY, (4, 2048))]
