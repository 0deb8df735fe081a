"""128 tokens at batch 1, after a prompt of 128. With a static cache, transformers compiles each step."""

import torch
from llama import llama
from torch import Tensor, nn

PROMPT, NEW_TOKENS = 128, 128


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.llama = llama()
        self.options: dict[str, object] = {"cache_implementation": "static"}
        self.eval()

    def forward(self, prompt: Tensor) -> Tensor:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        return self.llama.generate(prompt, do_sample=False, pad_token_id=0, **lengths, **self.options)


def get_inputs() -> list[Tensor]:
    return [torch.randint(3, 1000, (1, PROMPT))]
